//! An API server in memory: create, get, list, watch, merge patch and delete, for any path.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::stream::{self, BoxStream, StreamExt};
use http::{Method, Request, Response};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};

/// An object's plural resource, namespace and name.
type Key = (String, String, String);
/// Plays a controller: told of each create, patch and delete that came through the API.
type Controller = Arc<dyn Fn(&mut State, &Method, &str, &Value) + Send + Sync>;
type Reply = (u16, BoxStream<'static, Value>);

#[derive(Default)]
pub struct State {
    objects: BTreeMap<Key, Value>,
    /// Every change, so that a watch can start from the version of a list.
    history: Vec<(String, Value)>,
    watchers: Vec<(String, UnboundedSender<Value>)>,
    pub controllers: Vec<Controller>,
    /// Each request, as `METHOD PLURAL/NAME`.
    pub requests: Vec<String>,
    /// Requests that start with one of these are answered with an error.
    pub failing: Vec<&'static str>,
}

#[derive(Clone, Default)]
pub struct Server(Arc<Mutex<State>>);

impl Server {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn control(
        &self,
        controller: impl Fn(&mut State, &Method, &str, &Value) + Send + Sync + 'static,
    ) {
        self.state().controllers.push(Arc::new(controller));
    }

    pub fn client(&self) -> Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let server = server.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = serde_json::from_slice(&body.collect_bytes().await.unwrap());
                let (code, lines) = server.state().answer(&head, body.unwrap_or_default());
                let frames = lines
                    .map(|line| Ok::<_, Infallible>(Frame::data(Bytes::from(format!("{line}\n")))));
                Response::builder().status(code).body(StreamBody::new(frames))
            }
        });
        Client::new(service, "default")
    }
}

fn key(plural: &str, object: &Value) -> Key {
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default().to_owned();
    (plural.to_owned(), text("namespace"), text("name"))
}

fn reply(code: u16, body: Value) -> Reply {
    (code, stream::iter([body]).boxed())
}

fn refusal(code: u16) -> Reply {
    reply(
        code,
        json!({
            "kind": "Status",
            "status": "Failure",
            "code": code,
            "message": format!("staged {code}"),
        }),
    )
}

impl State {
    pub fn put(&mut self, plural: &str, mut object: Value) -> Value {
        let version = self.history.len() + 1;
        object["metadata"]["resourceVersion"] = json!(version.to_string());
        if object["metadata"]["uid"].is_null() {
            object["metadata"]["uid"] = json!(format!("uid-{version}-"));
        }
        self.objects.insert(key(plural, &object), object.clone());
        self.announce(plural, "MODIFIED", &object);
        object
    }

    pub fn remove(&mut self, plural: &str, object: &Value) {
        if let Some(object) = self.objects.remove(&key(plural, object)) {
            self.announce(plural, "DELETED", &object);
        }
    }

    pub fn all(&self, plural: &str) -> Vec<Value> {
        self.objects.iter().filter(|(key, _)| key.0 == plural).map(|(_, it)| it.clone()).collect()
    }

    /// Ends every watch with the error that a compacted history gives.
    pub fn expire_watches(&mut self) {
        let status =
            json!({"status": "Failure", "code": 410, "reason": "Expired", "message": "too old"});
        for (_, watcher) in self.watchers.drain(..) {
            let _ = watcher.unbounded_send(json!({"type": "ERROR", "object": status}));
        }
    }

    fn announce(&mut self, plural: &str, change: &str, object: &Value) {
        let event = json!({"type": change, "object": object});
        for (_, watcher) in self.watchers.iter().filter(|(watched, _)| watched == plural) {
            let _ = watcher.unbounded_send(event.clone());
        }
        self.history.push((plural.to_owned(), event));
    }

    fn answer(&mut self, head: &http::request::Parts, body: Value) -> Reply {
        let path = head.uri.path().split_once("/v1/").map_or("", |(_, path)| path);
        let (namespace, plural, name) = match path.split('/').collect::<Vec<_>>()[..] {
            ["namespaces", namespace, plural, name] => (namespace, plural, name),
            ["namespaces", namespace, plural] => (namespace, plural, ""),
            [plural, name] => ("", plural, name),
            _ => ("", path, ""),
        };
        let name = body["metadata"]["name"].as_str().unwrap_or(name).to_owned();
        let line = format!("{} {plural}/{name}", head.method);
        let fails = self.failing.iter().any(|start| line.starts_with(start));
        self.requests.push(line);
        let known = self.objects.get(&(plural.into(), namespace.into(), name.clone())).cloned();
        let object = match (head.method.clone(), known) {
            _ if fails => return refusal(500),
            (Method::GET, _) if name.is_empty() => return self.list(plural, head.uri.query()),
            (Method::GET, Some(object)) => return reply(200, object),
            (Method::POST, Some(_)) => return refusal(409),
            (Method::POST, None) => self.put(plural, body),
            (Method::PATCH, Some(mut object)) => {
                json_patch::merge(&mut object, &body);
                self.put(plural, object)
            }
            (Method::DELETE, Some(object)) => {
                if body["preconditions"]["uid"] != object["metadata"]["uid"] {
                    return refusal(409);
                }
                self.remove(plural, &object);
                object
            }
            _ => return refusal(404),
        };
        for controller in self.controllers.clone() {
            controller(self, &head.method, plural, &object);
        }
        reply(200, object)
    }

    fn list(&mut self, plural: &str, query: Option<&str>) -> Reply {
        let query: BTreeMap<_, _> =
            form_urlencoded::parse(query.unwrap_or_default().as_bytes()).collect();
        if query.contains_key("watch") {
            let (sender, receiver) = unbounded();
            let missed = &self.history[query["resourceVersion"].parse().unwrap()..];
            for (_, event) in missed.iter().filter(|(changed, _)| changed == plural) {
                sender.unbounded_send(event.clone()).unwrap();
            }
            self.watchers.push((plural.to_owned(), sender));
            return (200, receiver.boxed());
        }
        let mut items = self.all(plural);
        if let Some(name) =
            query.get("fieldSelector").and_then(|it| it.strip_prefix("metadata.name="))
        {
            items.retain(|item| item["metadata"]["name"] == name);
        }
        let version = self.history.len().to_string();
        reply(200, json!({"metadata": {"resourceVersion": version}, "items": items}))
    }
}
