use vmdriver::{
    manifest,
    v1::{BlockDevice, VmSpec, credentials::Source},
};

use super::{refusal, request, spec};

const PLAIN: &str = "\
instance_type: m5.large
block_devices:
  - size_gib: 50
    encrypted: true
tags:
  owner: Zoë 🦀
";

#[test]
fn files_as_people_save_them_give_the_same_spec() {
    let disk = BlockDevice { size_gib: Some(50), encrypted: Some(true), ..Default::default() };
    let expected = VmSpec {
        instance_type: "m5.large".into(),
        block_devices: vec![disk],
        tags: [("owner".into(), "Zoë 🦀".into())].into(),
        ..VmSpec::default()
    };
    let marked = format!("\u{feff}{}", PLAIN.replace('\n', "\r\n"));
    let json = "// A VM\n{\n\t\"instanceType\": \"m5.large\", /* \"big\" */\n\t\"keyName\": null,\n\
        \t\"blockDevices\": [{\"sizeGib\": 50.0, \"encrypted\": true},], // it's the root\n\
        \t\"tags\": {\"owner\": \"Zo\\u00eb \\ud83e\\udd80\"}\n}";
    let files: [Vec<u8>; 13] = [
        PLAIN.into(),
        marked.clone().into(),
        PLAIN.replace('\n', "\r").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        PLAIN.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("# A VM\n---\n{}---\n", PLAIN.replace('\n', " # why\n")).into(),
        PLAIN.replace("_type", "Type").replace("_gib", "GiB").into(),
        PLAIN.replace("50", "'50'").replace("true", "Yes").into(),
        PLAIN.replace("- size", "- <<: {size_gib: 1, encrypted: on}\n    size").into(),
        format!("```yaml\n{PLAIN}```\n").into(),
        PLAIN.replace(' ', "\u{a0}").replace("ë\u{a0}", "ë ").into(),
        json.into(),
    ];
    for file in files {
        assert_eq!(spec(&file), expected, "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn a_tag_is_the_text_that_was_written() {
    let tags = spec("tags: {a: 1.10, b: 007, c: True, d: no, e: , 1: 1e3, f_G: '${HOME}'}").tags;
    let pairs: Vec<_> = tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
    assert_eq!(pairs, ["1=1e3", "a=1.10", "b=007", "c=True", "d=no", "e=", "f_G=${HOME}"]);
    assert_eq!(spec(r#"{"tags": {"a": "x \" // y /* z */"}}"#).tags["a"], "x \" // y /* z */");
}

#[test]
fn a_false_or_a_zero_is_kept() {
    let spec = spec("source_dest_check: false\nnetwork_interfaces: [{device_index: 0}]");
    assert_eq!(spec.source_dest_check, Some(false));
    assert_eq!(spec.network_interfaces[0].device_index, Some(0));
}

#[test]
fn a_mistake_is_refused_with_its_line_and_the_fix() {
    for (file, expected) in [
        (
            "image: a\ninstance_typ: b",
            "line 2: unknown key instance_typ; did you mean instance_type?",
        ),
        (
            "securityGroupIds: []",
            "line 1: unknown key securityGroupIds; did you mean securityGroups?",
        ),
        ("ami: a", "line 1: unknown key ami; did you mean image?"),
        (
            "block_devices:\n- size: 1",
            "line 2: unknown key size in block_devices[0]; did you mean size_gib?",
        ),
        ("hop_limit: 2", "line 1: unknown key hop_limit; it belongs under metadata_options"),
        ("region: a", "line 1: unknown key region; give it on the command line"),
        ("market: {x: 1}", "line 1: unknown key x in market; the keys here are type, max_price"),
        ("image: a\n\nimage: b", "line 3: the key image repeats the one on line 1"),
        ("key_name: a\nkeyName: b", "line 2: the key keyName repeats the one on line 1"),
        ("tags:\n  a: b\n  a: c", "line 3: the key a repeats the one on line 2"),
        ("tags:\n  a: [b]", "line 2: tags.a must be text"),
        ("image: !Ref Image", "line 1: image must be text"),
        ("security_groups: !Split [',', 'a,b']", "line 1: security_groups must be a list"),
        ("security_groups: sg-1", "line 1: security_groups must be a list"),
        ("monitoring: maybe", "line 1: monitoring must be true or false"),
        ("user_data: '#!/bin/sh'", "line 1: user_data must be base64; give plain text in a file"),
        ("image: a\n---\nimage: b", "line 3: a second document"),
        ("image: a\n  subnet: b", "line 2: not YAML or JSON"),
        ("# nothing", "the file is empty"),
    ] {
        let refusal = refusal(file);
        assert!(refusal.starts_with(expected), "{refusal}\nis not\n{expected}");
    }
    for size in ["50Gi", "-1", "1.5", "010", "4294967296", "inf", "NaN"] {
        let refusal = refusal(format!("block_devices: [{{size_gib: {size}}}]"));
        assert!(refusal.contains("size_gib must be a whole number"), "{size}: {refusal}");
    }
    assert!(refusal(b"image: a\ntags: {a: caf\xe9}").starts_with("line 2: the text is not UTF-8"));
    let half_a_pair = [0xfeff, 0x61, 0x3a, 0x0a, 0xd83e].map(u16::to_le_bytes).concat();
    assert!(refusal(half_a_pair).starts_with("line 2: the text is not UTF-8 or UTF-16"));
}

#[test]
fn a_whole_request_is_read() {
    let request = request(
        r#"{"scope": {"cluster": "c"}, "name": "n", "wait": true, "spec": {"userData": "aGk="},
            "lastCreateTime": "1970-01-01T01:00:07+01:00"}"#,
    );
    assert_eq!((request.name.as_str(), request.wait), ("n", true));
    assert_eq!(request.scope.unwrap().cluster, "c");
    assert_eq!(request.spec.unwrap().user_data, b"hi");
    assert_eq!(request.last_create_time.unwrap().seconds, 7);
}

#[test]
fn zone_ranks_are_numbers() {
    let ranks = request("spec: {}\nzone_ranks: {us-east-1a: 2}").zone_ranks;
    assert_eq!(ranks, [("us-east-1a".to_owned(), 2)].into());
    assert!(refusal("spec: {}\nzone_ranks: {a: last}").contains("zone_ranks.a must be a whole"));
}

#[test]
fn credentials_have_one_source() {
    let file = "access_key: {id: a, secret: b}\nassume_roles: [{duration: 15m}]\n";
    let credentials = manifest::read_credentials(file.as_bytes()).unwrap();
    assert!(matches!(credentials.source, Some(Source::AccessKey(key)) if key.secret == "b"));
    assert_eq!(credentials.assume_roles[0].duration.unwrap().seconds, 900);

    let both = manifest::read_credentials(format!("{file}web_identity: {{}}").as_bytes());
    let expected = "line 3: web_identity cannot be set together with access_key";
    assert_eq!(both.unwrap_err().message(), expected);
}
