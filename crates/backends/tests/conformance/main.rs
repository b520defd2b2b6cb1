//! Checks each guarantee that a backend claims, from inside its sandbox. Every target is a fixture made here.

#![cfg(target_os = "linux")]
#![expect(clippy::disallowed_methods, reason = "tests start programs of their own choosing")]

mod cells;
mod checks;
mod fixture;
mod network;

use skillcell_sandbox::{Accounting, Tier};

use crate::fixture::{local, remote};

/// One module of tests per backend.
macro_rules! suite {
    ($($name:ident: $backend:expr, $when:meta;)*) => {$(
        mod $name {
            use super::*;

            suite!(@checks $backend, $when;
                only_mounted_files_and_given_variables_are_visible
                only_writable_mounts_and_private_folders_can_be_written
                guarded_paths_hold_under_every_name
                host_servers_are_out_of_reach_and_local_ones_work
                a_unix_socket_of_the_host_is_out_of_reach
                a_granted_host_opens_nothing_else
                the_proxy_reaches_the_programs_own_servers
                a_client_that_knows_no_proxy_reaches_a_granted_name_and_no_other
                what_is_sent_just_before_the_exit_arrives
                a_published_port_is_open_while_the_program_listens
                host_processes_are_out_of_reach
                a_race_with_a_path_wins_nothing
                files_behave_as_they_do_outside
                scripts_find_their_interpreters_by_inside_paths
                kernel_interfaces_that_scripts_do_not_need_are_closed
                ordinary_programs_work
                streams_and_exit_codes_arrive_unchanged
                a_detached_child_ends_with_the_run
                a_timeout_ends_the_tree_and_keeps_the_output
                cancelling_ends_the_run
                dropping_the_run_ends_the_tree
                memory_is_limited_however_it_is_held
                pages_shared_between_processes_count_once
                processes_and_threads_are_limited
                disk_use_is_limited_however_it_is_spread
                a_large_file_that_was_already_there_does_not_count
                processors_are_limited
                a_mount_that_fails_runs_nothing
                an_exact_mount_follows_no_link
                what_goes_with_the_sandbox_is_reported
                every_kind_of_change_reaches_the_host_and_the_next_run
                processes_private_folders_and_the_loopback_last
                runs_overlap_each_with_its_own_variables_and_mounts
                a_run_that_is_cut_short_takes_only_its_own_processes_with_it
                closing_asks_first_and_then_leaves_no_process
                dropping_a_cell_ends_its_processes
                a_background_process_writes_on_and_its_latest_output_is_kept
                limits_hold_between_runs
                a_program_that_polls_never_writes_to_what_the_host_replaces_or_makes
                guards_can_be_added_and_the_journal_has_what_programs_made
                files_in_a_watched_folder_are_as_in_a_plain_run
                a_cell_is_as_closed_as_a_plain_run
            );
        }
    )*};
    (@checks $backend:expr, $when:meta; $($check:ident)*) => {$(
        #[$when]
        #[tokio::test]
        async fn $check() {
            let mut fixture = crate::fixture::Fixture::new($backend).await;
            crate::checks::$check(&mut fixture).await;
            fixture.backend.release(fixture.spec.reuse.as_ref().map(|reuse| &*reuse.session)).await;
        }
    )*};
}

suite! {
    namespaces: local(Tier::Namespaces, Accounting::Best), cfg(true);
    namespaces_without_cgroups: local(Tier::Namespaces, Accounting::Watchdog), cfg(true);
    landlock: local(Tier::Landlock, Accounting::Best), cfg(true);
    landlock_without_cgroups: local(Tier::Landlock, Accounting::Watchdog), cfg(true);
    remote: remote(None), ignore = "scripts/test-engines runs it";
    only_container: remote(Some(Tier::Namespaces)), ignore = "scripts/test-engines runs it";
}
