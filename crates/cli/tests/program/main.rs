//! Drives the real program, in private folders, with real interpreters and sandboxes.

#![expect(clippy::disallowed_methods, reason = "tests start programs of their own choosing")]

mod approval;
mod archives;
mod audit;
mod authoring;
mod cell;
mod client;
mod commands;
mod environments;
mod examples;
mod failures;
mod host_programs;
mod hosts;
mod installing;
mod interpreters;
mod limits;
mod loading;
mod lookup;
mod mcp;
mod mcp_approval;
mod mcp_skills;
mod needs;
mod only_container;
mod only_e2b;
mod only_kubernetes;
mod projects;
mod protected;
mod registry;
mod remote;
mod replicas;
mod revocation;
mod running;
mod sdks;
mod secrets;
mod server;
mod serving;
mod sessions;
mod stores;
mod stress;
mod surveys;
mod tenants;
mod terminal;
mod tiers;
mod trees;
mod web;
