//! Config files as people save them, and backups that are not whole.

use std::{fs, io::Read};

use proptest::prelude::*;

use crate::{
    Home,
    binary::{crds, openssl},
    find,
};

const HEAD: &str = "apiVersion: ctl.internal/v1\nkind: Plane\n";
const SETTINGS: &str = "protect: true
etcd:
  pvcDeletePolicy: Delete
service:
  annotations:
    example.com/version: 1.30
    example.com/owner: Zoë
components:
  etcd:
    replicas: 3
    labels: {team: a}
  apiserver:
    labels: {team: a}
";

#[test]
fn every_way_of_saving_gives_the_clean_files_result() {
    let clean = format!("{HEAD}{SETTINGS}");
    let expected = Home::with("f", &clean).render("--config f");
    assert_eq!(find(&expected, "Service", "kube-apiserver")["metadata"]["annotations"]["example.com/version"], "1.30");
    let wide = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
    let json = r#"{"apiVersion": "ctl.internal/v1", "kind": "Plane", "protect": true, "etcd": {"pvcDeletePolicy": "Delete"},
	"service": {"annotations": {"example.com/version": "1.30", "example.com/owner": "Zo\u00eb"}},
	"components": {"etcd": {"replicas": 3, "labels": {"team": "a"}}, "apiserver": {"labels": {"team": "a"}}}}"#;
    let variants: [Vec<u8>; 13] = [
        clean.replace('\n', "\r\n").into(),
        format!("\u{feff}{clean}").into(),
        wide(&format!("\u{feff}{clean}").replace('\n', "\r\n"), u16::to_le_bytes),
        wide(&format!("\u{feff}{clean}"), u16::to_be_bytes),
        wide(&clean, u16::to_le_bytes),
        format!("# A plane.\n---\n{}---\n", clean.replace(": 3", ": 3 # quorum")).into(),
        clean.replacen("{team: a}", "&shared {team: a}", 1).replace(": {team: a}", ": *shared").into(),
        format!("x-shared: &shared\n  labels: {{team: a}}\n{}", clean.replace("labels: {team: a}", "<<: *shared"))
            .into(),
        json.into(),
        format!("{clean}images:\nkubernetesVersion:\nsecurity: {{}}\n").into(),
        clean.replace("Delete\n", "dELETE\n").replace("true", "True").into(),
        clean.replace(": 3", ": '3'").replace("true", "yes").into(),
        clean.trim_end().into(),
    ];
    for (number, variant) in variants.iter().enumerate() {
        assert_eq!(Home::with("f", variant).render("--config f"), expected, "variant {number}");
    }
}

#[test]
fn a_mistake_is_named_with_its_place() {
    let bomb: String = (1..12)
        .map(|level| format!("x-{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(",")))
        .collect();
    let wide_bomb =
        format!("x-t: &t {{key: k}}\ncomponents: {{etcd: {{tolerations: [{}]}}}}", vec!["*t"; 15_000].join(","));
    for (settings, message) in [
        ("etcd:\n  pvcSzie: 1Gi".to_owned(), "did you mean pvcSize?) at line 4"),
        ("components:\n  apiserver:\n    resources: {request: {}}".into(), "did you mean requests?) at line 5"),
        ("etcd: {replicas: 3}".into(), "did you mean components.etcd.replicas?"),
        ("storageClass: fast".into(), "did you mean etcd.storageClass?"),
        ("images: {banana: 1}".into(), "the keys here are coreDns, helper"),
        ("metadata: {namespace: Team_A}".into(), "metadata.namespace"),
        ("components: {etcd: {extraArgs: {log-level: [info, warn]}}}".into(), "takes one value"),
        ("components: {apiserver: {extraArgs: {v: {a: b}}}}".into(), "a single value, or a list of them"),
        ("components: {etcd: {extraEnv: [{name: POD_NAME}]}}".into(), "has the variable \"POD_NAME\" already"),
        (
            "components: {etcd: {extraVolumes: [{name: x, mountPath: /pki}]}}".into(),
            "has the mount path \"/pki\" already",
        ),
        ("components: {etcd: {extraVolumes: [{name: x, emptyDri: {}}]}}".into(), "did you mean emptyDir?"),
        ("components: {etcd: {extraContainers: [{name: x}]}}".into(), "no image"),
        (
            "components: {etcd: {extraContainers: [{name: x, image: y, volumeMounts: [{name: z}]}]}}".into(),
            "no volume \"z\"",
        ),
        ("kubernetesVersion: 1.30".into(), "\"1.30\" lacks its patch number"),
        ("protect: true\nprotect: false".into(), "given twice"),
        ("protect: maybe".into(), "true or false at line 3"),
        ("etcd:\n\tquota: 1Gi".into(), "line 4"),
        ("components: {etcd: {extraArgs: {data-dir: /x}}}".into(), "data-dir"),
        (format!("---\n{HEAD}"), "more than one document"),
        (format!("#{}", " ".repeat(300_000)), "larger than 256 KiB"),
        (format!("etcd: {}", "[".repeat(100_000)), "nested more than 32"),
        (format!("x-0: &a0 x\n{bomb}images: {{pullSecrets: *a11}}"), "expected a single value"),
        (wide_bomb, "aliases"),
    ] {
        Home::with("f", format!("{HEAD}{settings}\n")).ctl("render --config f").exits(2).says(message);
    }
    for (content, message) in [
        (&b""[..], "empty"),
        (b"- a", "not a mapping"),
        (b"protect: true", "apiVersion: ctl.internal/v1"),
        (b"kind: \xe9\xe9", "UTF-8"),
    ] {
        Home::with("f", content).ctl("render --config f").exits(2).says(message);
    }
    Home::new().ctl("render --config /dev/zero").exits(2).says("larger than");
}

#[test]
fn text_stays_text_in_a_list_of_values_and_in_the_yaml_that_is_printed() {
    let settings = "metadata: {namespace: mine}
components:
  apiserver:
    annotations: {switch: 'on', poem: \"two\\nlines\\n\", time: '10:30'}
    extraArgs: {a: [1.30, no], b: 1.30, profiling: []}
    extraContainers: [{name: x, image: y, livenessProbe: {tcpSocket: {port: 80}}, resources: {limits: {cpu: 1}}}]
";
    let home = Home::with("f", format!("{HEAD}{settings}"));
    let ran =
        home.ctl("render -f f").ok().says("- --a=1.30\n        - --a=no\n        - --b=1.30\n").says("namespace: mine");
    ran.says("switch: \"on\"")
        .says("time: \"10:30\"")
        .says("poem: |")
        .says("port: 80\n")
        .says("cpu: '1'")
        .never_says("\"kind\"");
    assert!(!find(&home.render("-f f"), "Deployment", "kube-apiserver").to_string().contains("profiling"));
    home.ctl("render -f f -n other").exits(2).says("the file is for namespace mine, and -n names other");
    home.ctl("upgrade -f f -A").exits(2).says("the one plane in mine");
}

#[test]
fn brackets_in_comments_and_strings_are_text() {
    let (open, close) = ("[{".repeat(500), "]}".repeat(500));
    for (written, text) in [
        (format!("plain # {open}"), "plain".to_owned()),
        (format!("plain{open}"), format!("plain{open}")),
        (format!("'it''s {open}'"), format!("it's {open}")),
        (format!(r#""\"{close}{open}""#), format!("\"{close}{open}")),
        (format!("|\n      {open}"), format!("{open}\n")),
        (format!(">-\n      {open}\n      {open}"), format!("{open} {open}")),
    ] {
        let home = Home::with("f", format!("# {open}\n{HEAD}service:\n  annotations:\n    note: {written}\n"));
        assert_eq!(
            find(&home.render("--config f"), "Service", "kube-apiserver")["metadata"]["annotations"]["note"],
            text
        );
    }
}

/// Each is a value that is nested `depth` deep, under a key at the top.
fn nests(depth: usize) -> [String; 9] {
    let flow = |level: &str, end: &str| format!("{}x{}", level.repeat(depth), end.repeat(depth));
    [
        flow("[", "]"),
        flow("[\"]\", ", "]"),
        flow("{'}': ", "}"),
        flow("[ # ]\n ", "]"),
        format!("\n{}x", "- ".repeat(depth)),
        format!("\n {}x", "? ".repeat(depth)),
        format!("\n{}{}x{}", "- ".repeat(depth - 20), "[".repeat(20), "]".repeat(20)),
        // In YAML 1.1, which the file is read as, these end a comment.
        format!("#\u{85} {}", flow("[\"]\", ", "]")),
        format!("#\u{2028} {}", flow("[\"]\", ", "]")),
    ]
}

#[test]
fn nesting_is_counted_whatever_strings_and_comments_hold() {
    // Nothing reads what is under such a key, so only the count can refuse it.
    let images = |nest: &str| Home::with("f", format!("{HEAD}x-deep: {nest}\n")).ctl("images --config f");
    for nest in nests(31) {
        images(&nest).ok();
    }
    for nest in [nests(32), nests(25_000)].concat() {
        images(&nest).exits(2).says("nested more than 32 deep");
    }
    images(&format!("x\n---\n{}", nests(25_000)[1])).exits(2).says("nested more than 32 deep");
}

#[test]
fn nesting_does_not_hide_behind_what_only_one_parser_takes() {
    // A comment needs a space before it, but files without one have always been read.
    let images = |rest: &str| Home::with("f", format!("{HEAD}x-a: 'a'#b\n{rest}\n")).ctl("images --config f");
    images("x-b: [[b]]").ok();
    images(&format!("x-deep: {}", nests(25_000)[1])).exits(2).says("line 3");
    // To YAML 1.2 the brackets here are inside a string, and to YAML 1.1 they are not.
    for (start, message) in [("?", "needs quotes at line 3"), ("&a:", "an anchor may have only")] {
        let text = format!("{HEAD}x-deep: [{start}'a, \"', {}, \"]\n", nests(25_000)[0]);
        Home::with("f", text).ctl("images --config f").exits(2).says(message);
    }
}

#[test]
fn nesting_is_counted_in_the_archive_of_crds() {
    let images = |path: &str, nest: &str| {
        let crd = format!(
            "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {{name: a.b}}\nspec: {nest}\n"
        );
        Home::with("a", crds::archive(&[(path, tar::EntryType::Regular, crd.into())]))
            .ctl("images --profile karmada --crds a")
    };
    for path in ["crds/bases/a.yaml", "crds/patches/a.yaml"] {
        // Schemas go deeper than settings do.
        images(path, &nests(127)[1]).ok();
        images(path, &nests(25_000)[1]).exits(2).says(path).says("nested more than 128 deep");
    }
}

#[test]
fn a_pem_file_is_not_yaml() {
    let home = Home::new();
    openssl(home.0.path(), "ecparam -genkey -name prime256v1 -out key");
    openssl(home.0.path(), "req -x509 -key key -subj /CN=mine -addext basicConstraints=critical,CA:TRUE -out crt");
    let certificate = fs::read_to_string(home.0.path().join("crt")).unwrap();
    home.write("crt", format!("{}\n{certificate}", "[".repeat(500)));
    home.ctl("images --ca-cert-file crt --ca-key-file key").ok();
}

fn backup() -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&include_bytes!("../fixtures/format-1/backup.tar.gz")[..])
        .read_to_end(&mut bytes)
        .unwrap();
    bytes
}

#[test]
fn a_backup_of_a_newer_format_and_a_file_that_is_no_backup_are_refused() {
    let mut newer = backup();
    let at = newer.windows(11).position(|bytes| bytes == b"\"format\": 1").unwrap();
    newer[at + 10] = b'9';
    let home = Home::with("f", newer);
    for line in ["restore f", "init --from-backup f"] {
        home.ctl(line).exits(3).says("has format 9").says("use a newer ctl");
    }
    assert_eq!(home.ctl("restore f -o json").json()["reason"], "NewerFormat");
    Home::with("f", "notes").ctl("init --from-backup f").exits(2).says("not written by ctl backup");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_backup_that_is_cut_or_altered_anywhere_is_refused(at in any::<prop::sample::Index>(), cut in any::<bool>()) {
        let mut bytes = backup();
        // The zeros that pad a tar archive carry nothing.
        let meaningful: Vec<usize> = (0..bytes.len()).filter(|at| cut || bytes[*at] != 0).collect();
        let at = *at.get(&meaningful);
        if cut { bytes.truncate(at) } else { bytes[at] ^= 0x40 }
        Home::with("f", bytes).ctl("restore f").exits(2).says("is not a whole backup");
    }

    #[test]
    fn no_edit_of_a_config_file_does_worse_than_a_message(at in any::<prop::sample::Index>(), edit in r#"[\[\]{}:,&*!|>'"%@`#\n -]{1,4}|\PC"#) {
        let mut text: Vec<char> = format!("{HEAD}{SETTINGS}").chars().collect();
        let at = at.index(text.len());
        text.splice(at..=at, edit.chars());
        let ran = Home::with("f", text.into_iter().collect::<String>()).ctl("images --config f");
        prop_assert!(ran.code == Some(0) || (ran.code == Some(2) && ran.stderr.starts_with("error: ")), "{}", ran);
    }
}
