use std::net::TcpListener;
use std::sync::Arc;

use pvcheck_host::Job;
use pvcheck_model::image::Pull;

use super::*;
use crate::mirror::Mirror;

#[test]
fn a_client_gets_what_resolve_gives_until_the_mirror_stops() {
    let (server, client, job) = (Fixture::new(), Fixture::new(), Job::default());
    // Loopback stays the only address that the client can try.
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let wanted = name(&format!("{closed}/team/app:1"));
    let large = server.file("large", vec![1; 3 * blob::CHUNK + 1]);
    let recipes = vec![recipe(json!({"name": wanted, "files": [{"from": large, "to": "/large"}]}))];
    let served = Arc::new(Images::new(ImageOptions { recipes, ..server.options() }, &job).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mirror = Mirror::serve(listener, served.clone(), job.clone()).unwrap();

    let mirrors = [(closed.clone(), format!("http://{address}"))].into();
    let puller =
        Images::new(ImageOptions { pull: Pull::Auto, mirrors, ..client.options() }, &job).unwrap();
    let pulled = puller.resolve(&wanted, &job).unwrap();
    assert!(archive_of(&pulled) == archive_of(&served.resolve(&wanted, &job).unwrap()));
    let pinned = name(&format!("{closed}/team/app@{}", pulled.digest));
    assert_eq!(puller.resolve(&pinned, &job).unwrap().id, pulled.id);

    let unknown = name(&format!("{closed}/team/app:2"));
    assert!(puller.resolve(&unknown, &job).is_err());
    assert!(served.failure(&unknown).unwrap().to_string().contains("these tags: 1."));

    drop(mirror);
    let later = name(&format!("{closed}/team/app:3"));
    assert!(puller.resolve(&later, &job).is_err() && served.failure(&later).is_none());
}
