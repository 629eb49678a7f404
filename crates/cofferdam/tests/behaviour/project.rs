//! `--project`: one's own folder, with one's own toolchains, and no login.

use std::os::unix::fs::symlink;
use std::process::Command;

use crate::process::{Finished, Running, assert_has};
use crate::world::{LOCAL, World};

crate::cases! {
    LOCAL => [
        toolchains_come_along_and_logins_do_not,
        a_worktree_can_commit_as_its_owner,
        what_a_sandbox_left_in_the_folder_opens_nothing,
        without_it_the_missing_interpreter_is_named,
    ],
}

/// As the user, whose home is the test's folder.
fn on_the_host(world: &World, script: &str) -> Finished {
    let mut shell = Command::new("sh");
    world.configure(shell.args(["-ec", script]).arg(world.command(&[]).get_program()));
    Running::spawn(&mut shell).finish()
}

/// A pyenv with one Python, a virtualenv of it in `app`, a tool that pipx has linked, and logins beside them all.
fn install(world: &World) {
    let script = r#"
        program() { mkdir -p "${1%/*}"; printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }
        python=$HOME/.pyenv/versions/3.99
        program $python/bin/python3.99 "cat $python/lib/version"
        mkdir $python/lib; echo 3.99 >$python/lib/version; ln -s python3.99 $python/bin/python
        program .pyenv/libexec/pyenv "exec $python/bin/python"; mkdir .pyenv/bin; ln -s ../libexec/pyenv .pyenv/bin
        program .pyenv/shims/python "exec $HOME/.pyenv/libexec/pyenv"
        mkdir -p app/.venv/bin .local/bin .local/share/keyrings .ssh; touch app/.venv/pyvenv.cfg
        ln -s $python/bin/python app/.venv/bin; echo '#!'$HOME/app/.venv/bin/python >app/.venv/bin/pytest; chmod +x app/.venv/bin/pytest
        program .local/share/pipx/tool/bin/tool 'echo tool'; ln -s $HOME/.local/share/pipx/tool/bin/tool .local/bin
        program .cargo/bin/cargo 'echo cargo'; program bin/mine 'echo mine'; mkdir lib
        for file in .cargo/credentials.toml .local/share/keyrings/login .ssh/key $python/.condarc lib/notes; do echo hunter2 >$file; done"#;
    on_the_host(world, script).ok();
}

fn in_project(world: &World, folder: &str, script: &str) -> Finished {
    let path = "PATH=$HOME/.pyenv/shims:$HOME/.local/bin:$HOME/.cargo/bin:$HOME/bin:$HOME:$PATH";
    let label = world.label();
    on_the_host(world, &format!("cd {folder}; {path} \"$0\" run --label {label} --project -c '{script}'"))
}

fn search(world: &World) -> String {
    format!("grep -Rls hunte[r]2 {} /etc/gitconfig; env | grep hunte[r]2; true", world.path("").display())
}

fn toolchains_come_along_and_logins_do_not(world: &World) {
    install(world);
    let ran = in_project(
        world,
        "app",
        &format!("pwd; python; .venv/bin/pytest; tool; cargo; mine; touch made; {}", search(world)),
    );
    assert_eq!(ran.ok(), format!("{}\n3.99\n3.99\ntool\ncargo\nmine\n", world.path("app").display()));
    assert_has(&ran.stderr, &format!(" {} ", world.path(".cargo/bin").display()));
    assert_eq!(ran.stderr.lines().count(), 2, "{}", ran.stderr);
    assert!(world.path("app/made").exists());
    assert_has(in_project(world, "app", "touch $(command -v cargo)").stderr, "Read-only");
    assert_has(in_project(world, ".", "true").stderr, "holds your home folder");
    world.cli(&["run", "--json", "--project", "app", "--image", "a", "--", "true"]).error("invalid_argument");

    on_the_host(
        world,
        &format!("\"$0\" up box --label {} --project app; \"$0\" fork box copy", world.label()),
    )
    .ok();
    assert_eq!(world.sh_in("copy", ".venv/bin/pytest; rm made"), "3.99");
    let copied = on_the_host(world, "cd app; \"$0\" run --copy . --project -c '.venv/bin/pytest; rm made'");
    assert_eq!(copied.ok(), "3.99\n");
    assert!(world.path("app/made").exists());
}

fn a_worktree_can_commit_as_its_owner(world: &World) {
    let script = r#"
        git config --global user.name 'A "Quoted" Name'; git config --global user.email a@example.test
        git config --global github.token hunter2
        git init -q main; cd main; git commit -q --allow-empty -m first; git worktree add -q ../branch
        git worktree add -q ../other; git remote add origin https://me@example.test/a.git"#;
    on_the_host(world, script).ok();
    let script = format!("git commit -q --allow-empty -m second; git worktree prune; {}", search(world));
    for folder in ["branch", "main"] {
        assert_eq!(in_project(world, folder, &script).ok(), "");
    }
    let said =
        on_the_host(world, "cd other; git status --short; git log -1 --format='%s %an %ae' branch").ok();
    assert_eq!(said, "second A \"Quoted\" Name a@example.test\n");
    assert_has(in_project(world, "branch", "touch ../main/.git/hooks/pre-commit").stderr, "Read-only");

    on_the_host(world, "git -C main remote set-url origin https://me:hunter2@example.test/a.git; mkdir code; cp -r main code").ok();
    for folder in ["branch", "main", "code"] {
        let refused = in_project(world, folder, &search(world));
        assert!(refused.status == 2 && refused.stderr.contains("config holds a login"), "{}", refused.stderr);
    }
}

fn what_a_sandbox_left_in_the_folder_opens_nothing(world: &World) {
    install(world);
    let script = r#"
        git init -q other; echo hunter2 >other/.git/description; chmod +x .ssh/key; mkdir -p app/a/bin app/b app/own
        touch app/a/pyvenv.cfg app/b/pyvenv.cfg; ln -s $HOME/.ssh/key app/a/bin/python
        echo 'gitdir: own' >app/.git; echo $HOME/app/.git >app/own/gitdir; echo $HOME/other/.git >app/own/commondir"#;
    on_the_host(world, script).ok();
    symlink(world.path(".ssh"), world.path("app/b/bin")).unwrap();
    assert_eq!(in_project(world, "app", &search(world)).ok(), "");
    on_the_host(world, "echo gitdir: $HOME/other/.git >app/.git").ok();
    assert_eq!(in_project(world, "app", &search(world)).ok(), "");
}

fn without_it_the_missing_interpreter_is_named(world: &World) {
    install(world);
    let (app, python) =
        (world.path("app").display().to_string(), world.path(".pyenv/versions/3.99/bin/python"));
    for (program, words) in [("python", "is a link to"), ("pytest", "needs the interpreter")] {
        let ran =
            world.cli(&["run", "-v", &format!("{app}:{app}"), "--", &format!("{app}/.venv/bin/{program}")]);
        assert_has(&ran.stderr, &format!("{words} {}, which the sandbox cannot see", python.display()));
        assert_has(&ran.stderr, "--project would mount that");
    }
}
