//! The prompts, on a real terminal.

use crate::support::{Plane, answer, on_new};

#[test]
fn each_question_follows_its_plan_and_takes_only_a_clear_yes() {
    let plane = Plane::new(on_new());
    assert!(answer(&plane, "init", &[], 0).contains("waiting for etcd"));
    let (claims, writes) = (plane.claims(), plane.writes().len());
    let destroy = "deinit --etcd-pvc-delete-policy=Delete";

    let shown = answer(&plane, "deinit", &[("[y/N]", "\n")], 3);
    for fact in [&plane.host.name, "https://", &plane.namespace, "etcd-data-etcd-0", "keep"] {
        assert!(shown.contains(fact), "{fact} in {shown}");
    }
    answer(&plane, destroy, &[("to go ahead", "yes\n")], 3);
    answer(&plane, destroy, &[("to go ahead", "\x04")], 3);
    answer(&plane, destroy, &[("to go ahead", "\x03")], 130);
    assert_eq!(plane.writes().len(), writes);

    answer(&plane, "deinit", &[("[y/N]", "y\n")], 0);
    answer(&plane, "init", &[("Stop", "jj\n")], 3);
    answer(&plane, "init", &[("Stop", "\x03")], 130);
    answer(&plane, "init", &[("Stop", "j\n"), ("to go ahead", "\n")], 3);
    answer(&plane, "init", &[("Stop", "\n")], 0);
    assert_eq!(plane.claims(), claims);

    answer(&plane, destroy, &[("to go ahead", &format!("{}\n", plane.namespace))], 0);
    assert_eq!(plane.objects(), [] as [String; 0]);
}
