//! The schedules that have failed, each named for what must hold in it.

macro_rules! schedules {
    ($($name:ident: $seeds:expr;)*) => {$(
        #[test]
        fn $name() {
            for seed in $seeds {
                assert_eq!(crate::run(seed, false).1, None, "replay it with PODNET_SEED={seed}");
            }
        }
    )*};
}

schedules! {
    the_policy_engine_outlasts_a_state_lost_in_a_rollback: [3409, 7223];
    a_founder_whose_agent_is_down_keeps_its_ring: [1477];
    a_pool_stays_while_a_block_that_the_watch_hides_is_in_use: [9403];
    no_block_outlasts_its_pool: [2363, 7740];
    a_host_is_not_cleaned_under_a_guest_that_the_watch_hides: [14721];
    a_node_that_joins_a_rollback_with_the_guests_label_keeps_the_guest: [14547];
    a_slow_sandbox_gets_no_address_of_a_flannel_that_has_left: [14937, 37087];
    a_slow_sandbox_after_a_reboot_is_waited_for: [42186];
    a_turn_that_is_given_up_ends_once_the_node_is_routed: [23089, 30763, 32401, 41630];
    a_node_that_joins_a_widening_may_keep_two_subnets: [18691, 20399];
    a_lost_table_is_rebuilt_from_the_agents_word: [17863, 18164, 22955, 25953];
    a_state_rebuilt_from_a_late_status_goes_on_with_its_approval: [34939];
    a_node_keeps_its_taints_through_its_recreation: [30719];
    a_lost_eviction_does_not_hold_its_peers_for_good: [5617];
    an_adopted_flannel_is_known_again_after_a_lost_state: [2207];
    a_subnet_is_freed_past_a_flanneld_that_is_down: [7576];
    a_broken_image_is_tried_once_more_after_a_restore: [9021];
    a_broken_image_is_tried_once_more_with_a_new_weave: [8337];
    a_sandbox_that_starts_while_its_node_is_created_again_is_waited_for: [67286, 70933];
    no_subnet_is_freed_while_a_shard_is_lost: [52364];
    a_widening_that_is_rolled_back_confirms_its_new_subnets: [53289];
    a_rollback_in_a_given_up_turn_ends_it_once_the_node_is_routed: [66759];
    a_probe_that_loses_its_subnet_harms_no_pod: [53923];
    the_subnet_of_a_machine_that_is_gone_is_freed: [59642];
    a_saved_node_comes_back_after_a_lost_state_and_a_slow_start: [61977];
    a_pod_keeps_its_route_while_a_deleted_node_claims_its_address: [68983, 1335];
    an_addon_comes_back_after_its_daemon_set_and_the_state_are_lost: [75571, 88930];
    an_outdated_agent_holds_a_change_while_its_node_is_created_again: [80172];
    a_node_that_comes_back_to_its_old_pods_is_on_the_old_side: [104314];
    a_second_subnet_that_loses_its_record_in_retiring_stays: [102710];
    a_new_node_keeps_one_record_of_its_subnet: [110368];
    a_sandbox_that_outlasts_its_nodes_turn_is_named_to_the_user: [113945];
    a_restore_waits_for_a_witness_that_is_unreachable: [114269];
    a_restore_waits_for_its_last_witness: [128413];
}
