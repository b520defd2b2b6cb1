PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE audit (
    tenant TEXT NOT NULL,
    seq INTEGER NOT NULL,
    event TEXT NOT NULL,
    -- SHA-256 of the last hash, or for the first event the tenant, then a line feed, then the event.
    hash TEXT NOT NULL,
    PRIMARY KEY (tenant, seq)
);
INSERT INTO "audit" VALUES('local',1,'{"user":null,"skill_name":"kept","skill_id":"kept-26807c2cf1","skill_path":"/srv/released/work/.agents/skills/kept","digest":"v1-e60b379a1010db4c6886ac1abb350f742dcf49618779dbcfb851f91e565fa851","script_name":null,"runner":null,"args":[],"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":["six"],"other_packages":[],"hosts":[],"secrets":[],"notes":[],"blocked_hosts":[],"workspace":"/srv/released/work","run_id":"run_0cd0e827d3c74c373ed0","session_id":null,"reason":"The caller said yes beforehand.","time":"2026-12-29T11:46:03.887Z","kind":"run_allowed","actor":"uid 0","seq":1}','475b482f38d48ea03f84e546d7b9958a8de2ec6a6c647db9332e0efdf47b06b5');
INSERT INTO "audit" VALUES('local',2,'{"run_id":"run_0cd0e827d3c74c373ed0","session_id":null,"request_id":null,"status":"success","outcome":"It is ready, with six==1.17.0.","skill_name":"kept","skill_id":"kept-26807c2cf1","script_name":null,"exit_code":null,"duration_ms":null,"isolation":null,"hosts_tried":[],"files":[],"files_truncated":false,"set_aside":[],"time":"2026-12-29T11:46:09.510Z","kind":"run_ended","actor":"uid 0","seq":2}','19600b9c6e4a39a27ff225f68da895e45506b39fb5c8f3b071b4404e40659457');
INSERT INTO "audit" VALUES('team',1,'{"token":{"id":"tok_34d5d322d5b0708bd8cc","tenant":"team","user":"ann","role":"admin","created_at":1798544769,"expires_at":null},"time":"2026-12-29T11:46:09.596Z","kind":"token_created","actor":"uid 0","seq":1}','132ab141fb596b399eef9a2eef3846805209561f907c0758601e815b86ea8a5d');
INSERT INTO "audit" VALUES('team',2,'{"skill_name":"sent","digest":"v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7","time":"2026-12-29T11:46:09.765Z","kind":"skill_uploaded","actor":"ann (tok_34d5d322d5b0708bd8cc)","seq":2}','460bb93ff99e05e1f1d9bcb00586b28f35cfb5c7d7096e098ebc04af2dbe2bc2');
INSERT INTO "audit" VALUES('team',3,'{"name":"API_KEY","skill_name":null,"hosts":[],"time":"2026-12-29T11:46:09.886Z","kind":"secret_set","actor":"ann (tok_34d5d322d5b0708bd8cc)","seq":3}','6edbcd38d7e2cb5e295cebeff3c29c960f368cc401985b89cb48c42f96ef9372');
INSERT INTO "audit" VALUES('team',4,'{"user":"ann","skill_name":"sent","skill_id":"sent-e7175999fb","skill_path":"/srv/released/state/state/uploads/v1/e7175999fb7fdc13b9c6aa404cf12021/v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7/sent","digest":"v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7","script_name":null,"runner":null,"args":[],"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":[],"secrets":["API_KEY"],"notes":[],"blocked_hosts":[],"workspace":null,"scope":"always","place":"managed","time":"2026-12-29T11:46:09.925Z","kind":"approved","actor":"ann (tok_34d5d322d5b0708bd8cc)","seq":4}','6825f4e4c457348f5361250c3d1e47c0b0f59da2c3f72bd95a9b1d721e9a5f7b');
INSERT INTO "audit" VALUES('team',5,'{"policy":{"default":null,"rules":{"other":"deny"},"scripts_enabled":true},"time":"2026-12-29T11:46:09.938Z","kind":"policy_changed","actor":"ann (tok_34d5d322d5b0708bd8cc)","seq":5}','cb661b75a0827270e47787413061f3735e9f17a8d49400b5920d29bb4ef736ca');
INSERT INTO "audit" VALUES('team',6,'{"user":"ann","skill_name":"sent","skill_id":"sent-e7175999fb","skill_path":"/srv/released/state/state/uploads/v1/e7175999fb7fdc13b9c6aa404cf12021/v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7/sent","digest":"v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7","script_name":null,"runner":"bash","args":["-c","mkdir folder && echo inner >folder/file && ln -s folder/file link"],"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":[],"secrets":[],"notes":[],"blocked_hosts":[],"workspace":null,"run_id":"run_3aebd108e0445be6e69e","session_id":"ses_ff61d9304c801df8ceab","reason":"A grant covers it.","time":"2026-12-29T11:46:10.004Z","kind":"run_allowed","actor":"ann (tok_34d5d322d5b0708bd8cc)","seq":6}','040b1f006c17976a04c0768473a4c4f20683f4922a30e7474dd985a69aa90fe8');
INSERT INTO "audit" VALUES('team',7,'{"run_id":"run_3aebd108e0445be6e69e","session_id":"ses_ff61d9304c801df8ceab","request_id":null,"status":"success","outcome":"It succeeded.","skill_name":"sent","skill_id":"sent-e7175999fb","script_name":null,"exit_code":0,"duration_ms":44,"isolation":"namespaces","hosts_tried":[],"files":[{"path":"folder/file","size":6,"change":"created"},{"path":"link","size":11,"change":"created"}],"files_truncated":false,"set_aside":[],"time":"2026-12-29T11:46:10.061Z","kind":"run_ended","actor":"ann (tok_34d5d322d5b0708bd8cc)","seq":7}','b318899f96853ef3967b9380126215e1cd12893d20e205591a4ef9de9ba910b8');
INSERT INTO "audit" VALUES('team',8,'{"user":"ann","skill_name":"sent","skill_id":"sent-e7175999fb","skill_path":"/srv/released/state/state/uploads/v1/e7175999fb7fdc13b9c6aa404cf12021/v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7/sent","digest":"v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7","script_name":"a.sh","runner":"bash","args":[],"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":[],"secrets":["API_KEY"],"notes":[],"blocked_hosts":[],"workspace":null,"run_id":"run_b61f1ce41951cea1272b","session_id":"ses_ff61d9304c801df8ceab","reason":"A grant covers it.","time":"2026-12-29T11:46:10.104Z","kind":"run_allowed","actor":"ann (tok_34d5d322d5b0708bd8cc)","seq":8}','00c5ae63a19ab61e5505f6a1bda37e57c59359a3eb65dcf3f5794d063b854dd1');
INSERT INTO "audit" VALUES('team',9,'{"run_id":"run_b61f1ce41951cea1272b","session_id":"ses_ff61d9304c801df8ceab","request_id":null,"status":"success","outcome":"It succeeded.","skill_name":"sent","skill_id":"sent-e7175999fb","script_name":"a.sh","exit_code":0,"duration_ms":53,"isolation":"namespaces","hosts_tried":[],"files":[],"files_truncated":false,"set_aside":[],"time":"2026-12-29T11:46:10.201Z","kind":"run_ended","actor":"ann (tok_34d5d322d5b0708bd8cc)","seq":9}','8d6934e35da5d182a694a53751f38e5c5409eb940086f34d502f4147f810c1f7');
INSERT INTO "audit" VALUES('local',3,'{"name":"API_KEY","skill_name":null,"hosts":[],"time":"2026-12-29T11:46:10.387Z","kind":"secret_set","actor":"uid 0","seq":3}','0ca46d102f7d4e480cb2c1e2914d8faaa7b1cd2e3a9a549a31834ce9cb18cf73');
INSERT INTO "audit" VALUES('local',4,'{"user":null,"skill_name":"demo","skill_id":"demo-2967bc1648","skill_path":"/srv/released/skills/demo","digest":"v1-7c9d69ea3ca3063d02413fa3cfa0d1a9e32d4a744b8ec6bff5c9288104f51dfc","script_name":null,"runner":null,"args":[],"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":["api.example.com"],"secrets":["API_KEY"],"notes":[],"blocked_hosts":[],"workspace":"/srv/released/work","scope":"always","place":"/srv/released/work","time":"2026-12-29T11:46:10.463Z","kind":"approved","actor":"uid 0","seq":4}','2735d1b799120efe3a2e58a566560158b9f0dd4cfd21c012d9a7c190165faa55');
INSERT INTO "audit" VALUES('local',5,'{"user":null,"skill_name":"demo","skill_id":"demo-2967bc1648","skill_path":"/srv/released/skills/demo","digest":"v1-7c9d69ea3ca3063d02413fa3cfa0d1a9e32d4a744b8ec6bff5c9288104f51dfc","script_name":"a.sh","runner":"bash","args":[],"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":["api.example.com"],"secrets":["API_KEY"],"notes":[],"blocked_hosts":[],"workspace":null,"run_id":"run_fa3b11e808c556eaf069","session_id":"ses_3408ad9a73b066fb7094","reason":"A grant covers it.","time":"2026-12-29T11:46:10.700Z","kind":"run_allowed","actor":"uid 0","seq":5}','15ed7b5e6fa80f966eb0f4dfb7c6d2acb152ae2a5bf12745778df5e1206bec57');
INSERT INTO "audit" VALUES('local',6,'{"run_id":"run_fa3b11e808c556eaf069","session_id":"ses_3408ad9a73b066fb7094","request_id":null,"status":"success","outcome":"It succeeded.","skill_name":"demo","skill_id":"demo-2967bc1648","script_name":"a.sh","exit_code":0,"duration_ms":95,"isolation":"namespaces","hosts_tried":[],"files":[],"files_truncated":false,"set_aside":[],"time":"2026-12-29T11:46:10.807Z","kind":"run_ended","actor":"uid 0","seq":6}','5aad90234a7b1c86fc2014d4f2bd3ac58f8fc5b937777f6f554697f55fdf2d4a');
INSERT INTO "audit" VALUES('local',7,'{"user":null,"skill_name":"other","skill_id":"other-40f31a8651","skill_path":"/srv/released/skills/other","digest":"v1-14afd1f66ba9ca67704530c0f3db12604a14aaeac04e6a12353b059670104e30","script_name":"a.sh","runner":"bash","args":[],"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":[],"secrets":[],"notes":[],"blocked_hosts":[],"workspace":"/srv/released/work","run_id":"run_0c06ffef06b77c26aeda","session_id":null,"request_id":"req_983799c3d8ceb7178edf","status":"approval_required","outcome":"It needs the user''s approval, and did not run.","time":"2026-12-29T11:46:10.878Z","kind":"run_pending","actor":"uid 0","seq":7}','d0e412dcf5d91739ffa2c23131619b13c3828bfefec1a0219a28ddd1989dcad5');
CREATE TABLE audit_heads (
    tenant TEXT PRIMARY KEY,
    seq INTEGER NOT NULL,
    hash TEXT NOT NULL
);
INSERT INTO "audit_heads" VALUES('local',7,'d0e412dcf5d91739ffa2c23131619b13c3828bfefec1a0219a28ddd1989dcad5');
INSERT INTO "audit_heads" VALUES('team',9,'8d6934e35da5d182a694a53751f38e5c5409eb940086f34d502f4147f810c1f7');
CREATE TABLE grants (
    tenant TEXT NOT NULL,
    -- Empty, like skill_id and skill_name, for commands with no skill.
    digest TEXT NOT NULL,
    -- 'anywhere', 'managed', 'session:ID', or a folder's absolute path.
    scope TEXT NOT NULL,
    skill_id TEXT NOT NULL,
    skill_name TEXT NOT NULL,
    packages TEXT NOT NULL,
    -- What each path held, to show what has changed at the next question.
    files TEXT NOT NULL,
    granted_at INTEGER NOT NULL, hosts TEXT NOT NULL DEFAULT '[]', secrets TEXT NOT NULL DEFAULT '[]',
    PRIMARY KEY (tenant, digest, scope)
);
INSERT INTO "grants" VALUES('team','v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7','managed','sent-e7175999fb','sent','[]','{"SKILL.md":"file:a4a68749316c9bb03490a0b4b59c0060ea6729ae75b1bac5bc9aec3f9fdaadbc","a.sh":"file:50f0ebf7859e4d4839c5f933ea38a0945ca355317f6a4680ad7e13e50335323f"}',1798544769,'[]','["API_KEY"]');
INSERT INTO "grants" VALUES('local','v1-7c9d69ea3ca3063d02413fa3cfa0d1a9e32d4a744b8ec6bff5c9288104f51dfc','/srv/released/work','demo-2967bc1648','demo','[]','{"SKILL.md":"file:0ea6f9b62ff415fd10919d50235c1590c4bd74e2b99aac71967320f85de85798","a.sh":"file:50f0ebf7859e4d4839c5f933ea38a0945ca355317f6a4680ad7e13e50335323f","never.sh":"file:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}',1798544770,'["api.example.com"]','["API_KEY"]');
CREATE TABLE manifests (
    tenant TEXT NOT NULL,
    session_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    manifest BLOB NOT NULL,
    PRIMARY KEY (tenant, session_id)
);
CREATE TABLE policies (tenant TEXT PRIMARY KEY, policy TEXT NOT NULL);
INSERT INTO "policies" VALUES('team','{"default":null,"rules":{"other":"deny"},"scripts_enabled":true}');
CREATE TABLE requests (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    -- A hash of everything that makes it that exact request.
    fingerprint TEXT NOT NULL,
    request TEXT NOT NULL,
    scope TEXT NOT NULL,
    files TEXT NOT NULL,
    approved_once INTEGER NOT NULL DEFAULT 0,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (tenant, id),
    UNIQUE (tenant, fingerprint)
);
INSERT INTO "requests" VALUES('local','req_983799c3d8ceb7178edf','b36f331fe577c75475b3736562110130','{"user":null,"skill_name":"other","skill_id":"other-40f31a8651","skill_path":"/srv/released/skills/other","digest":"v1-14afd1f66ba9ca67704530c0f3db12604a14aaeac04e6a12353b059670104e30","script_name":"a.sh","runner":"bash","args":[],"stdin":null,"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":[],"secrets":[],"configured":[],"notes":[],"blocked_hosts":[],"workspace":"/srv/released/work","changes":null}','/srv/released/work','{"SKILL.md":"file:be12760e61fc596a8e88e5c0b246428b14d9c8aeebc81487e1dc6d5d4188929f","a.sh":"file:2477f9f055ec3d6315b91a3efa8410101bdc45261d3b9b541ef8b77b34d26f66"}',0,1798548370);
CREATE TABLE runs (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    user TEXT NOT NULL,
    -- The server that has it going; NULL once it has ended.
    server TEXT,
    idempotency_key TEXT,
    request_hash TEXT,
    -- {"Ok": RESULT} or {"Err": ERROR}.
    outcome TEXT NOT NULL,
    created_at INTEGER NOT NULL, progress TEXT, is_cancelled INTEGER NOT NULL DEFAULT 0, is_followed INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, id),
    UNIQUE (tenant, user, idempotency_key)
);
INSERT INTO "runs" VALUES('team','run_3aebd108e0445be6e69e','ann',NULL,NULL,NULL,'{"Ok":{"run_id":"run_3aebd108e0445be6e69e","session_id":"ses_ff61d9304c801df8ceab","status":"success","skill_name":"sent","script_name":null,"approved":true,"executed":true,"runner":"bash","args":["-c","mkdir folder && echo inner >folder/file && ln -s folder/file link"],"cwd":"/workspace","timeout_seconds":60,"exit_code":0,"stdout":"","stderr":"","stdout_truncated":false,"stderr_truncated":false,"duration_ms":44,"files":[{"path":"folder/file","size":6,"change":"created"},{"path":"link","size":11,"change":"created"}],"files_truncated":false,"workspace":"/srv/released/state/state/sessions/v1/ses_ff61d9304c801df8ceab/workspace","isolation":"namespaces","blocked_hosts":[],"request_id":null,"outcome":"It succeeded.","hint":"Only the skill''s bundled scripts get `API_KEY`, and only when they are run directly (`skillcell run`, or the tool run_skill_script). A secret that the user binds to a host works in any command.","interrupted":false,"set_aside":[],"notes":[]}}',1798544769,NULL,0,0);
INSERT INTO "runs" VALUES('team','run_b61f1ce41951cea1272b','ann',NULL,NULL,NULL,'{"Ok":{"run_id":"run_b61f1ce41951cea1272b","session_id":"ses_ff61d9304c801df8ceab","status":"success","skill_name":"sent","script_name":"a.sh","approved":true,"executed":true,"runner":"bash","args":[],"cwd":"/workspace","timeout_seconds":60,"exit_code":0,"stdout":"32 served\n","stderr":"","stdout_truncated":false,"stderr_truncated":false,"duration_ms":53,"files":[],"files_truncated":false,"workspace":"/srv/released/state/state/sessions/v1/ses_ff61d9304c801df8ceab/workspace","isolation":"namespaces","blocked_hosts":[],"request_id":null,"outcome":"It succeeded.","hint":null,"interrupted":false,"set_aside":[],"notes":[]}}',1798544770,NULL,0,0);
CREATE TABLE secrets (
    tenant TEXT NOT NULL,
    -- Empty for the whole tenant, as skill is for every skill that is granted the name.
    user TEXT NOT NULL,
    skill TEXT NOT NULL,
    name TEXT NOT NULL,
    hosts TEXT NOT NULL,
    -- 'environment', 'keyring' or 'file'.
    key_source TEXT NOT NULL,
    -- A version byte, a nonce, and the ciphertext, which also authenticates the five columns before key_source.
    sealed BLOB NOT NULL,
    set_at INTEGER NOT NULL,
    PRIMARY KEY (tenant, user, skill, name)
);
INSERT INTO "secrets" VALUES('team','','','API_KEY','[]','file',X'0119F64E6ECDB4165B1288A9E17E35765D546DB9447113130D3DCAC6D8D1AF6291E4FABFA2C2056612C0753A60EFD9B73CA423F26E0F126666461DE6C7',1798544769);
INSERT INTO "secrets" VALUES('local','','','API_KEY','[]','file',X'018B6C8257AD3352D9BE3E7083004802A9550A43674ABF294E4AEBB69340372819A3418CEE91A1EAE63F6A6D1D',1798544770);
CREATE TABLE session_packages (
    tenant TEXT NOT NULL,
    session_id TEXT NOT NULL,
    skill_id TEXT NOT NULL,
    name TEXT NOT NULL,
    requirement TEXT NOT NULL,
    PRIMARY KEY (tenant, session_id, skill_id, name)
);
CREATE TABLE sessions (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    used_at INTEGER NOT NULL, user TEXT NOT NULL DEFAULT '', skills TEXT, bytes INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, id)
);
INSERT INTO "sessions" VALUES('team','ses_ff61d9304c801df8ceab',1798544769,1798544770,'ann',NULL,16384);
INSERT INTO "sessions" VALUES('local','ses_3408ad9a73b066fb7094',1798544770,1798544770,'',NULL,0);
CREATE TABLE tokens (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL UNIQUE,
    -- SHA-256 of the token, which is random, so no slower hash is needed.
    hash TEXT PRIMARY KEY,
    user TEXT NOT NULL,
    role TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    expires_at INTEGER
);
INSERT INTO "tokens" VALUES('team','tok_34d5d322d5b0708bd8cc','f02d9603fadbd0b93087928229266a9dc484627a84bcc7b462b5b33df1fcabbb','ann','"admin"',1798544769,NULL);
CREATE TABLE uploads (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    uploaded_at INTEGER NOT NULL,
    PRIMARY KEY (tenant, name, digest)
);
INSERT INTO "uploads" VALUES('team','sent','v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7',8192,1798544769);
CREATE INDEX runs_going ON runs (server) WHERE server IS NOT NULL;
COMMIT;
PRAGMA user_version = 4;
