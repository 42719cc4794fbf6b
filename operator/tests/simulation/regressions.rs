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
    a_founder_whose_agent_is_down_keeps_its_ring: [1477, 736232];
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
    a_new_pod_of_weave_does_not_clear_an_unreachable_nodes_agent: [178315];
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
    a_sandbox_that_outlasts_its_nodes_turn_is_named_to_the_user: [113945, 195999];
    a_restore_waits_for_a_witness_that_is_unreachable: [114269];
    a_restore_waits_for_its_last_witness: [128413];
    a_turn_goes_on_past_an_unreachable_flanneld: [144543, 231199, 438687];
    a_lost_addon_comes_back_though_the_spec_names_another: [154983, 190497];
    the_last_founder_forms_a_ring_once_the_others_have_moved: [159041, 210593];
    an_unreachable_node_yields_the_addresses_that_it_gave_away: [159918];
    a_withdrawn_subnet_stays_out_though_an_old_record_has_it_active: [179392];
    a_sandbox_whose_pod_the_watch_hides_gets_a_present_address: [195413];
    a_node_that_comes_back_as_it_joins_gets_the_pod_cidr_of_its_new_side: [197592];
    a_restore_holds_allocation_while_the_header_is_lost: [201597, 205405, 226333];
    a_pod_keeps_its_route_while_two_nodes_claim_its_block: [201655, 208802];
    a_node_that_comes_back_to_its_new_pods_is_on_the_new_side: [201715, 203827];
    an_agents_restart_that_got_no_answer_is_asked_for_again: [222755];
    a_trial_waits_for_the_nodes_that_are_being_created_again: [228746];
    a_state_rebuilt_from_a_late_status_is_not_rolled_back_from_retiring: [245494];
    a_node_joins_only_once_its_new_subnet_is_active: [251384, 292473, 292985, 341272, 385215];
    a_new_host_without_its_node_network_serves_from_the_table: [253840, 368690];
    the_guests_blocks_stay_routed_while_they_cannot_be_seen: [266957, 380973];
    a_late_agent_forgets_a_subnet_that_has_been_given_to_its_own_node: [281661];
    a_withdrawn_subnet_stays_out_while_the_pods_cannot_be_seen: [283980];
    a_second_subnet_of_the_origin_outlasts_its_record_in_a_rollback: [317034];
    a_node_whose_agent_knows_no_ring_keeps_one_record_of_its_claims: [353799];
    a_node_that_was_away_as_the_move_began_is_on_the_old_side: [440314];
    a_freed_subnet_that_an_old_record_brings_back_is_a_second_one: [463337];
    the_transit_stays_while_an_unmoved_node_is_being_created_again: [495059];
    a_route_that_fits_a_new_pod_by_chance_may_go: [508590];
    the_guests_blocks_keep_one_record: [555469];
    a_node_whose_report_the_watch_hides_keeps_one_record_of_its_claims: [577381];
    a_node_whose_agent_is_down_in_a_rollback_opens_as_in_a_plain_join: [632968];
    a_subnet_is_freed_only_once_no_node_routes_it: [640058];
    a_move_keeps_the_policies_of_the_spec_that_began_it: [641646];
    a_move_with_several_ranges_that_begins_on_a_lost_state_may_leave_second_subnets: [644076];
    a_rollback_brings_back_a_deleted_node_that_the_watch_still_shows: [874104];
    ready_does_not_wait_for_the_agents_of_a_removed_daemon_set: [947277];
    a_tunnel_address_leaves_a_pool_that_is_disabled: [981275];
}
