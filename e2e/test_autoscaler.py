"""The server for cluster-autoscaler in real processes: mutual TLS, a standby, and the API server's checks."""

from e2e.rig.autoscaler import Authority, attempt_call, call_autoscaler


def test_a_standby_scales_a_pool_for_callers_with_a_certificate_from_the_current_authority(world):
    folder = world.processes.folder
    ours, renewed = Authority(folder, "ours"), Authority(folder, "renewed")
    world.start("--autoscaler-listen=127.0.0.1:0", *ours.install(folder))
    world.processes.wait_for_log("controller", "leading")
    world.add_pool(0, minReplicas=0, maxReplicas=3)
    world.start_controller(name="standby")
    address = world.processes.address("standby", "autoscaler")

    def call(method, authority=ours, **request):
        return call_autoscaler(address, method, request, authority)

    def is_turned_away(*tls_flags):
        return attempt_call(address, "NodeGroups", {}, "-connect-timeout=3", *tls_flags).returncode != 0

    assert [group["id"] for group in call("NodeGroups")["groups"]] == ["pool"]
    assert not is_turned_away(ours.trust, *ours.identity)
    assert is_turned_away("-plaintext")
    assert is_turned_away(ours.trust)
    assert is_turned_away(ours.trust, *renewed.identity)

    call("NodeGroupIncreaseSize", id="pool", delta=2)
    world.until_pool_is_ready(2)
    going, staying = world.names()
    status = world.machine(going)["status"]

    renewed.install(folder)
    assert is_turned_away(renewed.trust, *ours.identity)
    node = {"name": status["nodeName"], "providerId": status["providerID"]}
    call("NodeGroupDeleteNodes", renewed, id="pool", nodes=[node])
    world.until_pool_is_ready(1)
    assert world.names() == [staying] and len(world.cloud.vms()) == 2
