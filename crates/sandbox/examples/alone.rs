//! Runs a program in the local sandbox with nothing of skillcell around it, which is the floor of `benches/speed.py`.
//!
//! Its arguments are how many runs go at a time, how many follow each other, the folders to show, `--`, and the command.

#[cfg(target_os = "linux")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use std::sync::Arc;
    use std::time::Duration;

    use skillcell_sandbox::{
        Accounting, Limits, LocalBackend, Mount, Network, Outside, Proxy, Spec, Supervision, supervise,
    };

    skillcell_sandbox::fork_early();
    let words = Vec::from_iter(std::env::args().skip(1));
    let [[at_once, in_a_row, folders @ ..], command] = Vec::from_iter(words.split(|word| word == "--"))[..]
    else {
        return Err("usage: alone AT_ONCE IN_A_ROW FOLDER… -- COMMAND…".into());
    };
    let (at_once, in_a_row): (usize, usize) = (at_once.parse()?, in_a_row.parse()?);
    let shown = folders.iter().map(|folder| Mount::read_only(folder, folder));
    let spec = Spec {
        mounts: shown.chain([Mount::writable(std::env::current_dir()?, "/workspace")]).collect(),
        cwd: "/workspace".into(),
        network: Network::Proxied,
        limits: Limits {
            memory_bytes: Some(2 << 30),
            processes: Some(512),
            disk_bytes: Some(2 << 30),
            cpus: None,
        },
        ..Spec::new(command)
    };
    let backend = Arc::new(LocalBackend::new(None, Accounting::Best));
    let proxy = Arc::new(Proxy::new(Vec::new(), Vec::new(), Outside::default())?);
    let worker = async move || {
        for _ in 0..in_a_row {
            let how = Supervision {
                proxy: Some(proxy.clone()),
                ..Supervision::new(Duration::from_secs(60), 1 << 16)
            };
            print!("{}", supervise(&*backend, &spec, how).await?.stdout.text);
        }
        Ok::<_, skillcell_sandbox::Error>(())
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let workers = tokio::task::JoinSet::from_iter((0..at_once).map(|_| {
            let worker = worker.clone();
            async move { worker().await }
        }));
        Ok(workers.join_all().await.into_iter().collect::<Result<_, _>>()?)
    })
}

#[cfg(not(target_os = "linux"))]
fn main() -> Result<(), &'static str> {
    Err("only Linux has the local sandbox")
}
