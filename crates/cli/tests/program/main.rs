//! Drives the real program, in private folders, with real interpreters and sandboxes.

mod approval;
mod archives;
mod audit;
mod authoring;
mod cell;
mod client;
mod commands;
mod environments;
mod examples;
mod hosts;
mod installing;
mod interpreters;
mod loading;
mod mcp;
mod mcp_approval;
mod mcp_skills;
mod needs;
mod protected;
mod registry;
mod running;
mod sdks;
mod secrets;
mod sessions;
mod terminal;
mod tiers;
mod web;
