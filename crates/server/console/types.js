// The shapes of the server's replies, for the type checker. Times are seconds since 1970.

/**
 * @typedef {"run" | "approve" | "admin"} Role
 * @typedef {{tenant: string, user: string | null, role: Role, is_local: boolean}} Me
 * @typedef {{me: Me, path: string[], query: URLSearchParams, signal: AbortSignal}} Visit What a screen is opened with.
 */

/**
 * @typedef {object} Waiting One line of the inbox.
 * @property {string} request_id
 * @property {string | null} user
 * @property {string | null} skill_name
 * @property {string} command
 * @property {boolean} is_changed
 * @property {number} hosts
 * @property {number} secrets
 * @property {number} packages
 * @property {number} expires_at
 */

/**
 * @typedef {{publish: boolean, read: string[], write: string[]}} LocalAccess
 * @typedef {{path: string, content: string | null, note: string | null}} FileText
 * @typedef {{path: string, change: "added" | "modified" | "removed", diff: string | null, note: string | null}} Change
 * @typedef {{name: string, versions: string[], is_program: boolean, is_needed_now: boolean, is_new: boolean,
 *   source: string | null}} Package
 */

/**
 * @typedef {object} ApprovalRequest
 * @property {string | null} user
 * @property {string | null} skill_name
 * @property {string | null} skill_path
 * @property {string | null} digest
 * @property {string | null} stdin
 * @property {string | null} work_dir
 * @property {string | null} workspace
 * @property {number} timeout_seconds
 * @property {number} programs_megabytes
 * @property {string[]} outside
 * @property {string[]} variables
 * @property {string[]} inputs
 * @property {string[]} hosts
 * @property {string[]} blocked_hosts
 * @property {string[]} secrets
 * @property {string[]} configured
 * @property {string[]} notes
 * @property {LocalAccess} local_access
 * @property {LocalAccess} offer
 * @property {{added: string[], modified: string[], removed: string[], packages: string[]} | null} changes
 */

/**
 * @typedef {{request_id: string, expires_at: number, request: ApprovalRequest, command: string,
 *   packages: Package[], script: FileText | null, changes: Change[], files: string[]}} Review
 * @typedef {LocalAccess & {skill_name: string | null, skill_id: string | null, digest: string | null, place: string,
 *   packages: string[], hosts: string[], secrets: string[], user: string | null, granted_at: number,
 *   granted_by: string | null, expires_at: number | null}} Grant
 * @typedef {{name: string, skill_name: string | null, user: string | null, hosts: string[], set_at: number}} Secret
 */

/**
 * @typedef {{id: string, name: string, description: string, warnings: string[], shadowed: boolean,
 *   hidden_from_model: boolean}} Skill
 * @typedef {{id: string, name: string, description: string, warnings: string[], digest: string,
 *   files: {path: string, size: number}[]}} LoadedSkill
 * @typedef {{name: string, source: string, requirement?: string | null, provider?: string | null}} Need
 * @typedef {"python_packages" | "node_packages" | "programs" | "secrets" | "hosts" | "outside" | "client_commands"}
 *   NeedKind
 * @typedef {Record<NeedKind, Need[]> & {ready: boolean, missing: {name: string, hint: string, optional: boolean}[]}}
 *   Needs
 * @typedef {{digest: string, bytes: number, uploaded_at: number}} Version
 * @typedef {{open?: string, href?: string, start?: number, text?: string, close?: boolean}} MarkdownEvent
 */

/**
 * @typedef {{port: number, url: string | null}} Port
 * @typedef {{run_id: string, user: string | null, session_id: string | null, skill_name: string | null,
 *   command: string, status: string, exit_code: number | null, duration_ms: number | null, started_at: number}} Run
 * @typedef {{path: string, size: number, change: "created" | "modified" | "deleted"}} RunFile
 * @typedef {{run: Run, is_own: boolean, outcome: string | null, workspace: string | null, files: RunFile[],
 *   hosts_tried: {host: string, result: string}[]}} RunRecord
 * @typedef {{stdout: string | null, stderr: string | null, hint: string | null, notes: string[],
 *   request_id: string | null}} RunResult
 * @typedef {{id: string, skill_name: string | null, session_id: string | null, workspace: string,
 *   processes: {command: string}[], ports: Port[], runs: number, idle_seconds: number, output: string}} Cell
 * @typedef {{seq: number, time: string, kind: string, actor: string, run_id: string | null,
 *   skill_name: string | null} & Record<string, unknown>} AuditEvent
 */

export {};
