use super::prelude::*;

cases! {
    "requests/no-cluster":
        "Every call needs a cluster, and says so with no cloud call."
        => bad_scope("scope.cluster", |scope| scope.cluster.clear());
    "requests/bad-region":
        "Every call refuses a region that is not a region's name."
        => bad_scope("scope.region", |scope| scope.region = "US East".into());
    "requests/bad-name": "A name must be a Kubernetes object name." => bad_name;
    "requests/bad-provider-id":
        "A provider id must be well formed, and in the scope's region." => bad_provider_id;
    "requests/no-image":
        "A spec needs an image." => bad_spec("spec.image", |spec| spec.image.clear());
    "requests/no-type":
        "A spec needs an instance type."
        => bad_spec("spec.instance_type", |spec| spec.instance_type.clear());
    "requests/no-subnet":
        "A spec needs a subnet: no VM lands in a default VPC."
        => bad_spec("spec.subnet", |spec| spec.subnet.clear());
    "requests/subnet-and-interfaces":
        "A subnet cannot stand beside network_interfaces." => bad_spec("spec", add_interface);
    "requests/reserved-tag":
        "A tag cannot start with aws:."
        => bad_spec("spec.tags", |spec| spec.tags = [("aws:mine".into(), "x".into())].into());
    "requests/contradicting-tag":
        "A Name tag cannot contradict the name."
        => bad_spec("spec.tags", |spec| spec.tags = [("Name".into(), "other".into())].into());
    "requests/too-many-tags":
        "A spec's tags must leave room for the driver's."
        => bad_spec("spec.tags", |spec| {
            spec.tags = (0..50).map(|n| (n.to_string(), "x".into())).collect();
        });
    "requests/user-data-too-large":
        "16,385 bytes of user data are refused, with both sizes." => user_data_too_large;
}

async fn no_cloud_call(lab: &Lab) -> Verdict {
    same("the number of cloud calls", lab.calls("").await?.len(), 0)
}

fn add_interface(spec: &mut VmSpec) {
    let interface = NetworkInterface { subnet: spec.subnet.clone(), ..NetworkInterface::default() };
    spec.network_interfaces.push(interface);
}

async fn bad_scope(lab: &Lab, field: &'static str, spoil: fn(&mut Scope)) -> Verdict {
    let mut scope = lab.scope();
    spoil(&mut scope);
    for rpc in Rpc::ALL {
        lab.call(rpc, scope.clone()).await.fails(INVALID.on(field))?;
    }
    no_cloud_call(lab).await
}

async fn bad_name(lab: &Lab) -> Verdict {
    for name in ["", "Worker One", "-worker", &"w".repeat(254)] {
        let request = CreateVmRequest { name: name.into(), ..lab.create_request() };
        lab.create(request).await.fails(INVALID.on("name"))?;
    }
    no_cloud_call(lab).await
}

async fn bad_provider_id(lab: &Lab) -> Verdict {
    let elsewhere = format!("aws:///eu-west-1a/{}", fresh_id("i"));
    for id in ["gce://project/zone/vm", "i-*", &elsewhere] {
        lab.get(lab.get_by_id(id)).await.fails(INVALID.on("provider_id"))?;
        lab.delete(lab.delete_by_id(id)).await.fails(INVALID.on("provider_id"))?;
    }
    no_cloud_call(lab).await
}

async fn bad_spec(lab: &Lab, field: &'static str, spoil: fn(&mut VmSpec)) -> Verdict {
    lab.create(lab.create_with(spoil)).await.fails(INVALID.on(field))?;
    no_cloud_call(lab).await
}

async fn user_data_too_large(lab: &Lab) -> Verdict {
    let request = lab.create_with(|spec| spec.user_data = vec![b'x'; 16_385]);
    let message = lab.create(request).await.fails(INVALID.on("spec.user_data"))?.message;
    let digits = message.replace(',', "");
    check(
        digits.contains("16385") && digits.contains("16384"),
        "both sizes in the message",
        message,
    )?;
    no_cloud_call(lab).await
}
