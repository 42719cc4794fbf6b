use podnet_crds::{Amount, Network, NetworkConfigSpec};
use serde_json::{Value, json};

fn network(pod_network: Value) -> Result<Network, String> {
    let spec: NetworkConfigSpec = serde_json::from_value(json!({"podNetwork": pod_network})).unwrap();
    Network::from_spec(&spec).map_err(|error| error.to_string())
}

/// The end-to-end suite gives the same cases to the API server.
#[test]
fn bad_ranges_name_the_cause_and_the_fix() {
    let cases: Vec<(Value, Vec<String>)> = serde_json::from_str(include_str!("bad-ranges.json")).unwrap();
    for (pod_network, phrases) in cases {
        let error = network(pod_network.clone()).expect_err(&pod_network.to_string());
        for phrase in phrases {
            assert!(error.contains(&phrase), "{pod_network}: {error:?} lacks {phrase:?}");
        }
    }
}

#[test]
fn networks_compare_as_values() {
    assert_eq!(
        network(json!({"cidrs": ["FD00:0010:0:0::/48", "10.244.0.0/16"], "nodeMaskSizeIPv4": 24})).unwrap(),
        network(json!({"cidrs": ["10.244.0.0/16", "fd00:10::/48"]})).unwrap()
    );
    assert_eq!(
        network(json!({"cidrs": ["10.244.0.0/16"], "nodeMaskSizeIPv6": 80})).unwrap(),
        network(json!({"cidrs": ["10.244.0.0/16"]})).unwrap()
    );
}

#[test]
fn a_subnet_fits_with_the_node_mask_inside_the_range() {
    let network = network(json!({"cidrs": ["10.244.0.0/16"]})).unwrap();
    let fits = |subnet: &str| network.fits(subnet.parse().unwrap());
    assert!(fits("10.244.255.0/24"));
    assert!(!fits("10.245.0.0/24") && !fits("10.244.0.0/25") && !fits("10.244.0.0/23") && !fits("fd00::/64"));
}

#[test]
fn amounts_round_down_to_at_least_one() {
    let percent = |text: &str, total| Amount::Percent(text.into()).of(total);
    assert_eq!([percent("10%", 3), percent("10%", 59), percent("100%", 7), percent("x", 9)], [1, 5, 7, 1]);
    assert_eq!([Amount::Count(0).of(5), Amount::Count(4).of(2)], [1, 4]);
}

#[test]
fn only_builtin_takes_several_ranges_of_a_family_and_their_order_is_no_change() {
    let ranges = ["100.96.0.0/16", "fd00::/48", "10.244.0.0/16"];
    let given = network(json!({"cidrs": ranges})).unwrap();
    assert_eq!(given, network(json!({"cidrs": [ranges[2], ranges[0], ranges[1]]})).unwrap());
    assert!(given.has_several_ranges() && given.families().len() == 2 && given.fits("100.96.7.0/24".parse().unwrap()));
    for addon in ["Weave", "Flannel", "Calico"] {
        let spec = json!({"podNetwork": {"cidrs": [ranges[0], ranges[2]]}, "addon": {"type": addon}});
        let error = Network::from_spec(&serde_json::from_value(spec).unwrap()).unwrap_err().to_string();
        assert!(error.contains("only Builtin takes") && error.contains(addon), "{error}");
    }
}
