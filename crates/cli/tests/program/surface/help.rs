//! The `--help` of every command.

use super::assert_snapshot;
use crate::cell::Cell;

/// The names under `Commands:`, without `help`.
fn subcommands(help: &str) -> impl Iterator<Item = &str> {
    let rows = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    rows.take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
}

/// The help of `command` and of all that are under it.
fn help_from(cell: &Cell, command: &[&str]) -> String {
    let args = [command, &["--help"]].concat();
    let output = cell.command(&args).env("COLUMNS", "100").env("NO_COLOR", "1").output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{command:?}: {output:?}");
    let help = String::from_utf8(output.stdout).unwrap();
    let mut all = format!("$ skillcell {}\n{help}\n", args.join(" "));
    for name in subcommands(&help) {
        all += &help_from(cell, &[command, &[name]].concat());
    }
    all
}

#[test]
fn every_command_has_its_help() {
    let cell = Cell::local();
    assert_snapshot(&cell, "help", &help_from(&cell, &[]));
}
