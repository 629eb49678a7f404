//! A group with an allow-list.

use cofferdam_lab::Image;

use super::{KEY, assert_visits, visit_from};
use crate::cases;
use crate::process::Running;
use crate::world::{BOX, IMAGES, World};

cases! {
    IMAGES => [services_reach_each_other_and_the_list_but_not_the_engines_machine],
}

const COMPOSE: &str = r#"
services:
  default: {image: BUSYBOX, command: sleep 100000, networks: [outer, inner]}
  worker: {image: BUSYBOX, command: sleep 100000, networks: [outer], environment: {LOGIN: "Bearer ${KEY}"}}
  db:
    image: BUSYBOX
    command: sh -c 'echo hello >/tmp/index.html; exec httpd -f -h /tmp'
    healthcheck: {test: wget -qO- http://127.0.0.1/, interval: 10s}
    networks: [inner]
networks: {outer: , inner: {internal: true}}
"#;

fn services_reach_each_other_and_the_list_but_not_the_engines_machine(world: &World) {
    world.internet();
    world.file("task/compose.yaml", COMPOSE.replace("BUSYBOX", world.image(Image::BusyBox)));
    let options = [
        "up",
        BOX,
        "--no-persist",
        "--compose",
        "task/compose.yaml",
        "--allow",
        "other.test",
        "--secret",
        "KEY@api.test",
    ];
    Running::spawn(world.placing(&options).env("KEY", KEY)).finish().ok();
    assert_visits(world, "db other.test api.test third.test", "db other.test api.test", "third.test:80");
    assert_eq!(world.sh_in("box.worker", "echo $LOGIN"), format!("Bearer {}", world.sh("echo $KEY")));
    let hosts = "db other.test api.test third.test";
    assert_eq!(
        visit_from(world, "box.worker", hosts),
        ("other.test api.test".into(), "third.test:80".into())
    );
    world.cli(&["update", BOX, "--allow", "third.test"]).ok();
    assert_eq!(visit_from(world, "box.worker", "third.test").0, "third.test");
    assert_eq!(
        visit_from(world, "box.db", hosts),
        ("db".into(), "other.test:80 api.test:80 third.test:80".into())
    );

    world.cli(&["update", "box.db", "--allow", "fourth.test"]).ok();
    let reach_it = || [BOX, "box.db"].map(|name| !visit_from(world, name, "fourth.test").0.is_empty());
    assert_eq!(reach_it(), [false, true]);
    assert_eq!(world.cli(&["update", BOX, "--disallow", "fourth.test"]).stderr, "");
    assert_eq!(reach_it(), [false, false]);

    let router = world.sh_in("box.db", "ip route | awk '/eth0.*src/ { print $1 }'");
    let router = router.split('/').next().unwrap().parse::<std::net::Ipv4Addr>().unwrap().to_bits() + 1;
    let router = format!("{}:22", std::net::Ipv4Addr::from_bits(router));
    assert_eq!(visit_from(world, "box.db", &router), ("".into(), router.clone()));
    let ping =
        world.cli(&["exec", "box.db", "-c", &format!("ping -c1 -W1 {}", router.trim_end_matches(":22"))]);
    assert_ne!(ping.status, 0, "{}", ping.text());
    assert_eq!(world.internet().take_log(&["dns"]).iter().filter(|line| !line.ends_with(".test")).count(), 0);
}
