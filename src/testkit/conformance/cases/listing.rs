use futures::future::try_join_all;

use super::prelude::*;

cases! {
    "listing/empty": "An empty scope lists as one empty page." => empty;
    "listing/all-pages": "Following the tokens gives each VM once." => all_pages(false);
    "listing/ragged-pages":
        "A listing gives each VM once when EC2's pages are short or empty." => all_pages(true);
    "listing/page-size": "No page is larger than page_size, even below EC2's least." => page_size;
    "listing/later-page-fails":
        "A later page that fails is an error, not a shorter list." => later_page_fails;
    "listing/terminated": "Terminated VMs are listed only on request." => terminated;
    "listing/bad-token":
        "A page token that the driver did not give is INVALID_PARAMETER." => bad_token;
    "listing/server-side": "Listings are filtered and paged by EC2." => server_side;
    "listing/look-up-on-later-page":
        "A look-up by name reads on past an empty page." => look_up_on_later_page;
    "listing/many-look-ups":
        "250 look-ups at once stay within EC2's limits, and each gets its own." => many_look_ups;
}

async fn empty(lab: &Lab) -> Verdict {
    same("the page", lab.list(lab.list_request()).await?, ListVmsResponse::default())
}

async fn all_pages(lab: &Lab, ragged: bool) -> Verdict {
    lab.configure(|it| (it.max_page, it.ragged_pages) = (5, ragged)).await?;
    let ids = lab.seed(lab.seed_of(17, "vm-{n}")).await?;
    same("the VMs", lab.listed(lab.list_request()).await?, ids)
}

async fn page_size(lab: &Lab) -> Verdict {
    lab.seed(lab.seed_of(11, "vm-{n}")).await?;
    for page_size in [2, 7] {
        let pages = lab.pages(ListVmsRequest { page_size, ..lab.list_request() }).await?;
        let sizes: Vec<_> = pages.iter().map(Vec::len).collect();
        let fit = sizes.iter().all(|&size| size <= page_size as usize);
        let expected = format!("11 VMs on pages of at most {page_size}");
        check(fit && sizes.iter().sum::<usize>() == 11, &expected, sizes)?;
    }
    Ok(())
}

async fn later_page_fails(lab: &Lab) -> Verdict {
    lab.configure(|it| it.max_page = 5).await?;
    lab.seed(lab.seed_of(12, "vm-{n}")).await?;
    let outage = Fault::error("DescribeInstances", 503, "Unavailable", "Try again.");
    lab.inject(outage.skip(1).forever()).await?;
    lab.listed(lab.list_request()).await.fails(TRANSIENT).map(drop)
}

async fn terminated(lab: &Lab) -> Verdict {
    let (live, dead) =
        (lab.seed_one(lab.seed_of(1, "live")).await?, lab.launch().await?.instance_id);
    lab.change(&dead, VmChange::Terminate).await?;
    same("the VMs", lab.listed(lab.list_request()).await?, [&*live])?;
    let mut both = [live, dead];
    both.sort();
    let request = ListVmsRequest { include_terminated: true, ..lab.list_request() };
    same("the VMs with the terminated", lab.listed(request).await?, both)
}

async fn bad_token(lab: &Lab) -> Verdict {
    let request = ListVmsRequest { page_token: "not a token".into(), ..lab.list_request() };
    lab.list(request).await.fails(INVALID.on("page_token")).map(drop)
}

async fn server_side(lab: &Lab) -> Verdict {
    lab.listed(lab.list_request()).await?;
    let calls = lab.calls("DescribeInstances").await?;
    let parameters = &present("a DescribeInstances call", calls.first())?.parameters;
    let filtered = parameters.values().any(|value| value.contains(&lab.cluster));
    let expected = "a filter on the cluster, and MaxResults";
    check(filtered && parameters.contains_key("MaxResults"), expected, parameters)
}

async fn look_up_on_later_page(lab: &Lab) -> Verdict {
    lab.configure(|it| it.ragged_pages = true).await?;
    let id = lab.seed_one(lab.seed_of(1, NAME)).await?;
    same("the VM that is found", &lab.got(lab.get_request()).await?.instance_id, &id)?;
    same("the VM that is created", lab.launch().await?.instance_id, id)
}

async fn many_look_ups(lab: &Lab) -> Verdict {
    const VMS: usize = 250;
    lab.seed(lab.seed_of(VMS, "vm-{n}")).await?;
    // While the first look-up is held up, a driver that batches gathers all the rest.
    lab.inject(Fault::delay("DescribeInstances", std::time::Duration::from_secs(1))).await?;
    let look_up = async |n| {
        let name = format!("vm-{n}");
        let vm = lab.got(GetVmRequest { name: name.clone(), ..lab.get_request() }).await?;
        same("the VM's name", vm.name, name)
    };
    try_join_all((0..VMS).map(look_up)).await?;
    let refused = lab.calls("").await?.into_iter().map(|call| call.outcome).find(|it| it != "ok");
    same("calls that EC2 refused", refused, None)
}
