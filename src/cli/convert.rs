//! `vmdriver convert`

use serde_json::{Value, json};

use super::{
    output::{Output, set_fields},
    source::Source,
};
use crate::{
    Error,
    manifest::{self, Contents, Conversion, TemplateParts},
    v1::NetworkInterface,
};

#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.help(
    "Cluster API manifests with an AWSMachineTemplate; - for standard input"
)))]
pub struct Args {
    #[command(flatten)]
    source: Source,
}

pub async fn run(Args { source }: Args, output: &Output) -> Result<(), Error> {
    let options = manifest::Options {
        variables: source.variables()?,
        is_for_provider: true,
        ..Default::default()
    };
    let mut all = match source.parse(|file| manifest::read(file, &options))? {
        Contents::Manifests(all) => all,
        Contents::Request(_) => Vec::new(),
    };
    if source.template.is_some() && !all.is_empty() {
        all = vec![all.swap_remove(source.choose(&all)?)];
    }

    let mut templates = Vec::new();
    for mut conversion in all {
        let Conversion { kind, name, .. } = &conversion;
        let title = format!("the {kind} {name}");
        match (conversion.template.take(), &conversion.not_for_workers) {
            (None, _) => output.note(&format!("{title} is left out: it is no AWSMachineTemplate")),
            (Some(_), Some(why)) => output.note(&format!(
                "{title} is left out, since the provider makes workers only: {why}"
            )),
            (Some(parts), None) => {
                output.note(&format!("converting {title}"));
                let refusal = format!("{title} cannot be carried over whole");
                source.settle(&conversion.notes, |_| None, &refusal, output)?;
                templates.push(our_template(conversion, parts));
            }
        }
    }
    if templates.is_empty() {
        return Err(Error::invalid(
            "--file",
            "there is no AWSMachineTemplate for workers to convert",
        ));
    }
    output.note(
        "`defaults: cluster-api` launches as Cluster API's AWS provider does: remove it to get \
         IMDSv2 and encrypted volumes wherever the template does not say otherwise",
    );
    output.objects(templates);
    Ok(())
}

fn our_template(conversion: Conversion, parts: TemplateParts) -> Value {
    let Conversion { name, mut spec, choices, .. } = conversion;
    if spec.network_interfaces == [NetworkInterface::default()] {
        spec.network_interfaces.clear();
    }
    let mut vm = set_fields("VmSpec", &spec);
    if parts.has_no_key_pair {
        vm["keyName"] = json!("");
    }
    let machine = without_empty(json!({
        "metadata": without_empty(json!({
            "labels": parts.machine_labels,
            "annotations": parts.machine_annotations,
        })),
        "spec": without_empty(json!({ "vm": vm, "choices": set_fields("Choices", &choices) })),
    }));
    let metadata = json!({ "name": name, "namespace": parts.namespace, "labels": parts.labels });
    json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1",
        "kind": "VmdriverMachineTemplate",
        "metadata": without_empty(metadata),
        "spec": { "template": machine },
    })
}

/// The object without its keys whose value is empty.
fn without_empty(mut object: Value) -> Value {
    if let Value::Object(keys) = &mut object {
        keys.retain(|_, value| *value != json!("") && *value != json!({}));
    }
    object
}
