//! Unmodified programs, and the machine's own proxy and authorities.

use std::process::Command;

use cofferdam_lab::Image;
use cofferdam_lab::internet::{PROXY_LOGIN, PUBLIC};

use super::{KEY, assert_visits, up};
use crate::cases;
use crate::process::{Running, assert_has};
use crate::world::Backend::*;
use crate::world::{BOX, World};

cases! {
    &[DockerDirect] => [pip_and_apt_install_from_their_presets],
    &[LocalUser] => [git_and_node_trust_the_gateway, the_machines_proxy_is_used_and_its_login_stays_outside],
}

/// A package on PyPI, one in Debian and a repository on GitHub, each called `greet`.
const PUBLISH: &str = r#"
mkdir -p wheel/greet-1.dist-info pypi.org/simple/greet files.pythonhosted.org deb/DEBIAN deb.debian.org github.com
echo 'print("from pypi")' >wheel/greet.py
printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1\n' >wheel/greet-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >wheel/greet-1.dist-info/WHEEL
: >wheel/greet-1.dist-info/RECORD
(cd wheel; python3 -m zipfile -c ../files.pythonhosted.org/greet-1-py3-none-any.whl *)
echo '<a href="https://files.pythonhosted.org/greet-1-py3-none-any.whl">greet</a>' >pypi.org/simple/greet/index.html
printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n' >deb/DEBIAN/control
echo 'from debian' >deb/greeting
dpkg-deb -b deb deb.debian.org/greet.deb
(cd deb.debian.org; cat ../deb/DEBIAN/control; echo Filename: greet.deb; echo Size: $(wc -c <greet.deb)
  echo SHA256: $(sha256sum greet.deb | cut -c-64)) >deb.debian.org/Packages
git init -q repository
git -C repository -c user.name=test -c user.email=test@example.com commit -q --allow-empty -m 'from github'
git clone -q --bare repository github.com/greet.git
git -C github.com/greet.git update-server-info
"#;

fn publish(world: &World) {
    world.file("internet/sites/publish.sh", PUBLISH);
    let made = Command::new("sh")
        .args(["-e", "publish.sh"])
        .current_dir(world.path("internet/sites"))
        .output()
        .unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
}

fn pip_and_apt_install_from_their_presets(world: &World) {
    publish(world);
    super::try_up(world, Image::Debian, &["--allow", "pypi,apt"]).ok();
    let pip =
        "PYTHONPATH=$(echo /usr/share/python-wheels/pip-*.whl) python3 -m pip install -q --target . greet";
    let apt = "echo 'deb [trusted=yes] https://deb.debian.org /' >/etc/apt/sources.list; apt-get -qq update; apt-get -qq install greet";
    assert_eq!(
        world.sh(&format!("({pip}; {apt}) >&2; python3 greet.py; cat /greeting")),
        "from pypi\nfrom debian"
    );
}

fn git_and_node_trust_the_gateway(world: &World) {
    publish(world);
    up(world, &["--secret", "KEY@github.com"]);
    assert_eq!(
        world.sh("git clone -q https://github.com/greet.git; git -C greet log --format=%s"),
        "from github"
    );
    let fetch = "fetch('https://github.com/', {headers: {authorization: process.env.KEY}}).then(r => r.text()).then(console.log)";
    assert_eq!(world.sh(&format!("node -e \"{fetch}\"")), "hello from github.com");
    assert_eq!(world.internet().take_log(&["http github.com / "]), [format!("http github.com / {KEY}")]);
}

fn the_machines_proxy_is_used_and_its_login_stays_outside(world: &World) {
    let (internet, proxy) = (world.internet(), format!("http://{PROXY_LOGIN}@{PUBLIC}:3128"));
    let options =
        ["--allow", "missing.test,direct.test,echo.test:25,*.wild.test", "--secret", "KEY@api.test"];
    let mut command = world.making(&["up", BOX], Image::BusyBox, &options);
    command.envs([
        ("HTTPS_PROXY", &*proxy),
        ("http_proxy", &proxy),
        ("NO_PROXY", "direct.test"),
        ("KEY", KEY),
    ]);
    Running::spawn(command.env("NODE_EXTRA_CA_CERTS", internet.proxy_authority())).finish().ok();
    let script = "curl -sS https://missing.test https://direct.test http://missing.test; curl -sS https://api.test -H \"Authorization: $KEY\"";
    assert_eq!(world.sh(&format!("({script}) | wc -l")), "4");
    let expected = [
        "proxy missing.test:443",
        "proxy http://missing.test/",
        "proxy api.test:443",
        &format!("http api.test / {KEY}"),
    ];
    assert_eq!(internet.take_log(&["proxy", "http api"]), expected);
    let inside = world.sh("env; curl -sS http://missing.test/echo; busybox nc echo.test 25 </dev/null");
    assert!(!inside.contains("password") && inside.contains("authorization: Basic ****"), "{inside}");
    assert_has(inside, "220 hello");
    assert_visits(
        world,
        "other.test private.wild.test both.wild.test",
        "",
        "other.test:80 private.wild.test:80 both.wild.test:80",
    );
}
