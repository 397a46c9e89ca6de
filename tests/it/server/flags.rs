use super::*;

#[test]
fn a_bad_setting_stops_the_start_and_is_named() {
    for (args, says) in [
        ("--listen 50051", "HOST:PORT"),
        ("--metrics-listen unix:///metrics", "HOST:PORT"),
        ("--dependency-grace 90", "such as 90s"),
        ("--visibility-window 0s", "more than zero"),
        ("--max-timeout 500000000000years", "24h at most"),
        ("--max-calls 0", "--max-calls"),
        ("--rate-limit RunInstances", "--rate-limit"),
        ("--allow-cluster=", "it is empty"),
        ("--allow-cluster prod-*", "not patterns"),
        ("--allow-role machines", "a role's ARN"),
        ("--tls-cert a --tls-key b", "--tls-client-ca"),
        ("--tls-client-ca c", "--tls-cert"),
        ("--tls-cert /no/a --tls-key /no/b --tls-client-ca /no/c", "cannot use /no/a"),
        // Refused before anything is bound.
        ("--listen 0.0.0.0:0", "--insecure-no-tls"),
    ] {
        let said = refusal(&args.split(' ').collect::<Vec<_>>());
        assert!(said.contains(says), "{args}: {said}");
    }
}

#[test]
fn a_port_that_is_taken_is_named() {
    let first = Process::serve(&["--mock"]);
    for flag in ["--listen", "--metrics-listen"] {
        let said = refusal(&[flag, first.address()]);
        assert!(said.contains(&format!("cannot listen on {}", first.address())), "{said}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_mock_says_so_and_takes_nothing_from_the_environment() {
    let elsewhere = [("VMDRIVER_MOCK", "1"), ("AWS_REGION", "eu-west-1")];
    let rig = Rig::start_as(process::vmdriver(), &[], &elsewhere).await;
    let vm = rig.client().create_vm(create("a")).await.unwrap().into_inner().vm.unwrap();

    assert!(vm.zone.starts_with(ready::REGION), "{}", vm.zone);
    assert_eq!(rig.cloud.count("*"), 0, "it called AWS_ENDPOINT_URL");
    let warning = rig.driver.wait_for_log("no VM is real");
    assert!(warning.contains(&format!("{}/_mock/", rig.driver.mock_url())), "{warning}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_grace_reaches_the_driver() {
    for (grace, retryable) in [("1h", true), ("0s", false)] {
        let rig = Rig::start(&["--dependency-grace", grace]).await;
        rig.cloud.remove(ready::PROFILE);
        let result = rig.client().create_vm(create("a")).await;
        assert_eq!(fails(result, Reason::InstanceProfileNotFound).is_retryable(), retryable);
    }
}
