use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::spec::file;

fn read_group(model: Value, given: &Options) -> Result<Options> {
    group(model.as_object().cloned().unwrap_or_default(), given, |settings| {
        file::apply(&settings, Path::new("/"))
    })
}

#[test]
fn every_key_that_is_left_is_named() {
    let model = json!({
        "services": {"a": {"image": "a", "x-note": 1, "network_mode": "service:b", "healthcheck": {"newer": 1},
                           "volumes": [{"type": "bind", "source": "/a", "target": "/a", "bind": {"propagation": "shared"}}]}},
        "networks": {"n": {"driver": "overlay"}},
        "volumes": {"v": {"name": "shared"}},
        "include": ["/etc/passwd"],
    });
    let error = read_group(model, &Options::default()).unwrap_err();
    let keys = "networks.n.driver, volumes.v.name, services.a.healthcheck.newer, services.a.network_mode, \
                services.a.volumes.bind.propagation, include";
    assert_eq!(error.message(), format!("a group cannot honour {keys}"));
}

#[test]
fn given_options_go_to_the_main_service_but_for_those_of_the_place() {
    let model = json!({"services": {
        "db": {"image": "built", "mem_limit": "1073741824"},
        "main": {"image": "built", "build": {"context": "/app"}, "cap_add": ["KILL"], "depends_on": {"db": {}}},
    }});
    let given = [("memory", "2g"), ("cap-add", "SYS_PTRACE"), ("runtime", "runsc")];
    let given =
        given.iter().try_fold(crate::Spec::local(), |spec, (name, value)| spec.with(name, value)).unwrap();
    let main = read_group(model, given.options()).unwrap();
    let db = &main.others[0];
    assert_eq!((main.memory, db.memory), (Some(2 << 30), Some(1 << 30)));
    assert_eq!((main.cap_add.join(" "), db.cap_add.len()), ("KILL SYS_PTRACE".into(), 0));
    assert_eq!((&db.runtime, &db.build, &db.image), (&main.runtime, &Some("/app".into()), &None));
    assert_eq!(main.start_order().unwrap(), ["db", "main"]);
}

#[test]
fn the_restart_policy_under_deploy_wins() {
    for (condition, after_success) in [("none", None), ("any", Some(true)), ("on-failure", Some(false))] {
        let deploy = json!({"restart_policy": {"condition": condition, "max_attempts": 2, "delay": "5s"}});
        let model = json!({"services": {"a": {"image": "a", "restart": "always", "deploy": deploy}}});
        let restart = read_group(model, &Options::default()).unwrap().member.unwrap().restart;
        assert_eq!(restart.map(|it| (it.after_success, it.at_most)), after_success.map(|it| (it, Some(2))));
    }
}

#[test]
fn no_model_makes_it_panic() {
    let service = json!({
        "image": "a", "command": ["x"], "restart": "on-failure:2", "depends_on": {"b": {"condition": "service_healthy"}},
        "healthcheck": {"test": ["CMD"], "interval": "1m0s", "retries": 1}, "networks": {"n": {"aliases": ["x"]}},
        "volumes": [{"type": "volume", "source": "v", "target": "/v"}], "ulimits": {"nofile": {"soft": 1}},
        "ports": [{"target": 1}], "links": ["b:c"], "deploy": {"resources": {"limits": {"cpus": 1}}},
    });
    let whole =
        json!({"services": {"a": service, "b": {"image": "b"}}, "networks": {"n": {}}, "volumes": {"v": {}}});
    assert!(read_group(whole.clone(), &Options::default()).is_ok());
    let others = [
        json!(null),
        json!(-1),
        json!(""),
        json!("é:/.."),
        json!([]),
        json!([null]),
        json!({}),
        json!({"a": {}}),
    ];
    let mut refused = 0;
    for seed in 0..1_000 {
        let (mut random, mut model) = (fastrand::Rng::with_seed(seed), whole.clone());
        let mut part = &mut model;
        while random.u8(..6) > 0 && (part.as_object().is_some_and(|it| !it.is_empty()) || part.is_array()) {
            part = match part {
                Value::Object(fields) => random.choice(fields.values_mut().collect::<Vec<_>>()).unwrap(),
                other => &mut other[0],
            };
        }
        *part = random.choice(&others).unwrap().clone();
        refused += u32::from(read_group(model, &Options::default()).is_err());
    }
    assert!(refused > 300, "{refused}");
}
