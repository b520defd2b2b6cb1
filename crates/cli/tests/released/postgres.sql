SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.audit (
    tenant text NOT NULL,
    seq bigint NOT NULL,
    event text NOT NULL,
    hash text NOT NULL
);
CREATE TABLE public.audit_heads (
    tenant text NOT NULL,
    seq bigint NOT NULL,
    hash text NOT NULL
);
CREATE TABLE public.grants (
    tenant text NOT NULL,
    digest text NOT NULL,
    scope text NOT NULL,
    skill_id text NOT NULL,
    skill_name text NOT NULL COLLATE pg_catalog."C",
    packages text NOT NULL,
    files text NOT NULL,
    granted_at bigint NOT NULL,
    hosts text NOT NULL,
    secrets text NOT NULL,
    rowid bigint NOT NULL
);
CREATE SEQUENCE public.grants_rowid_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.grants_rowid_seq OWNED BY public.grants.rowid;
CREATE TABLE public.manifests (
    tenant text NOT NULL,
    session_id text NOT NULL,
    version bigint NOT NULL,
    manifest bytea NOT NULL
);
CREATE TABLE public.migrations (
    version bigint NOT NULL
);
CREATE TABLE public.policies (
    tenant text NOT NULL,
    policy text NOT NULL
);
CREATE TABLE public.requests (
    tenant text NOT NULL,
    id text NOT NULL,
    fingerprint text NOT NULL,
    request text NOT NULL,
    scope text NOT NULL,
    files text NOT NULL,
    approved_once bigint DEFAULT 0 NOT NULL,
    expires_at bigint NOT NULL,
    rowid bigint NOT NULL
);
CREATE SEQUENCE public.requests_rowid_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.requests_rowid_seq OWNED BY public.requests.rowid;
CREATE TABLE public.runs (
    tenant text NOT NULL,
    id text NOT NULL,
    "user" text NOT NULL,
    server text,
    idempotency_key text,
    request_hash text,
    outcome text NOT NULL,
    created_at bigint NOT NULL,
    progress text,
    is_cancelled bigint DEFAULT 0 NOT NULL,
    is_followed bigint DEFAULT 0 NOT NULL,
    session_id text,
    ticket bigint
);
CREATE TABLE public.secrets (
    tenant text NOT NULL,
    "user" text NOT NULL COLLATE pg_catalog."C",
    skill text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    hosts text NOT NULL,
    key_source text NOT NULL,
    sealed bytea NOT NULL,
    set_at bigint NOT NULL
);
CREATE TABLE public.servers (
    id text NOT NULL,
    beats bigint NOT NULL
);
CREATE TABLE public.session_packages (
    tenant text NOT NULL,
    session_id text NOT NULL,
    skill_id text NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    requirement text NOT NULL
);
CREATE TABLE public.sessions (
    tenant text NOT NULL,
    id text NOT NULL,
    created_at bigint NOT NULL,
    used_at bigint NOT NULL,
    "user" text NOT NULL,
    skills text,
    bytes bigint DEFAULT 0 NOT NULL,
    rowid bigint NOT NULL
);
CREATE SEQUENCE public.sessions_rowid_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.sessions_rowid_seq OWNED BY public.sessions.rowid;
CREATE SEQUENCE public.tickets
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE public.tokens (
    tenant text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL,
    hash text NOT NULL,
    "user" text NOT NULL,
    role text NOT NULL,
    created_at bigint NOT NULL,
    expires_at bigint,
    rowid bigint NOT NULL
);
CREATE SEQUENCE public.tokens_rowid_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.tokens_rowid_seq OWNED BY public.tokens.rowid;
CREATE TABLE public.uploads (
    tenant text NOT NULL,
    name text NOT NULL,
    digest text NOT NULL,
    bytes bigint NOT NULL,
    uploaded_at bigint NOT NULL,
    rowid bigint NOT NULL
);
CREATE SEQUENCE public.uploads_rowid_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.uploads_rowid_seq OWNED BY public.uploads.rowid;
ALTER TABLE ONLY public.grants ALTER COLUMN rowid SET DEFAULT nextval('public.grants_rowid_seq'::regclass);
ALTER TABLE ONLY public.requests ALTER COLUMN rowid SET DEFAULT nextval('public.requests_rowid_seq'::regclass);
ALTER TABLE ONLY public.sessions ALTER COLUMN rowid SET DEFAULT nextval('public.sessions_rowid_seq'::regclass);
ALTER TABLE ONLY public.tokens ALTER COLUMN rowid SET DEFAULT nextval('public.tokens_rowid_seq'::regclass);
ALTER TABLE ONLY public.uploads ALTER COLUMN rowid SET DEFAULT nextval('public.uploads_rowid_seq'::regclass);
INSERT INTO public.audit VALUES ('team', 1, '{"token":{"id":"tok_9fdcce816e4b92e5a39a","tenant":"team","user":"ann","role":"admin","created_at":1798544776,"expires_at":null},"time":"2026-12-29T11:46:16.094Z","kind":"token_created","actor":"uid 0","seq":1}', 'c296020d6d6a8cfbe81318bdd19cd4a76443150ee6af0c9b94efb1468e1339c4');
INSERT INTO public.audit VALUES ('team', 2, '{"skill_name":"sent","digest":"v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7","time":"2026-12-29T11:46:30.656Z","kind":"skill_uploaded","actor":"ann (tok_9fdcce816e4b92e5a39a)","seq":2}', 'd4582866ce57922bfb0b783efe7a66709dba426e2798a3af3480e5acb1e196b7');
INSERT INTO public.audit VALUES ('team', 3, '{"name":"API_KEY","skill_name":null,"hosts":[],"time":"2026-12-29T11:46:30.757Z","kind":"secret_set","actor":"ann (tok_9fdcce816e4b92e5a39a)","seq":3}', 'cd8fa7059dfc4931fbd0d49ddec04f35d0b8efc0c781da079b1c2b9e3d917d95');
INSERT INTO public.audit VALUES ('team', 4, '{"user":"ann","skill_name":"sent","skill_id":"sent-e7175999fb","skill_path":"/srv/released/state/state/uploads/v1/e7175999fb7fdc13b9c6aa404cf12021/v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7/sent","digest":"v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7","script_name":null,"runner":null,"args":[],"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":[],"secrets":["API_KEY"],"notes":[],"blocked_hosts":[],"workspace":null,"scope":"always","place":"managed","time":"2026-12-29T11:46:30.815Z","kind":"approved","actor":"ann (tok_9fdcce816e4b92e5a39a)","seq":4}', '99c1a40202374a879b15f7a59eea405b25a9ea691771e899490653b7aed1caf5');
INSERT INTO public.audit VALUES ('team', 5, '{"policy":{"default":null,"rules":{"other":"deny"},"scripts_enabled":true},"time":"2026-12-29T11:46:30.884Z","kind":"policy_changed","actor":"ann (tok_9fdcce816e4b92e5a39a)","seq":5}', '8fb1875039b8de7a6e0a81b0b56924cae692eabb7bf7ad55ac521f0a4092af3c');
INSERT INTO public.audit VALUES ('team', 6, '{"user":"ann","skill_name":"sent","skill_id":"sent-e7175999fb","skill_path":"/srv/released/state/state/uploads/v1/e7175999fb7fdc13b9c6aa404cf12021/v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7/sent","digest":"v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7","script_name":null,"runner":"bash","args":["-c","mkdir folder && echo inner >folder/file && ln -s folder/file link"],"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":[],"secrets":[],"notes":[],"blocked_hosts":[],"workspace":null,"run_id":"run_35812f2f218b27683e61","session_id":"ses_7661909be8ad9f56a995","reason":"A grant covers it.","time":"2026-12-29T11:46:31.107Z","kind":"run_allowed","actor":"ann (tok_9fdcce816e4b92e5a39a)","seq":6}', 'a87933a8c7e289c71d3151d0db5dc574798a0c0145203b5664ef688a8f48d766');
INSERT INTO public.audit VALUES ('team', 7, '{"run_id":"run_35812f2f218b27683e61","session_id":"ses_7661909be8ad9f56a995","request_id":null,"status":"success","outcome":"It succeeded.","skill_name":"sent","skill_id":"sent-e7175999fb","script_name":null,"exit_code":0,"duration_ms":123,"isolation":"landlock","hosts_tried":[],"files":[{"path":"folder/file","size":6,"change":"created"},{"path":"link","size":11,"change":"created"}],"files_truncated":false,"set_aside":[],"time":"2026-12-29T11:46:31.337Z","kind":"run_ended","actor":"ann (tok_9fdcce816e4b92e5a39a)","seq":7}', '319993743b9ee7c35377abfc7588a993addff49bca9c48a58c4f7daa5e2c5808');
INSERT INTO public.audit VALUES ('team', 8, '{"user":"ann","skill_name":"sent","skill_id":"sent-e7175999fb","skill_path":"/srv/released/state/state/uploads/v1/e7175999fb7fdc13b9c6aa404cf12021/v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7/sent","digest":"v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7","script_name":"a.sh","runner":"bash","args":[],"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":[],"secrets":["API_KEY"],"notes":[],"blocked_hosts":[],"workspace":null,"run_id":"run_7e4d541df1e198d1e44c","session_id":"ses_7661909be8ad9f56a995","reason":"A grant covers it.","time":"2026-12-29T11:46:31.483Z","kind":"run_allowed","actor":"ann (tok_9fdcce816e4b92e5a39a)","seq":8}', '6ace64cf128e6cc43fe2b53ca4cd0d849b78a64048643b2fb9e1d822538ea576');
INSERT INTO public.audit VALUES ('team', 9, '{"run_id":"run_7e4d541df1e198d1e44c","session_id":"ses_7661909be8ad9f56a995","request_id":null,"status":"success","outcome":"It succeeded.","skill_name":"sent","skill_id":"sent-e7175999fb","script_name":"a.sh","exit_code":0,"duration_ms":254,"isolation":"landlock","hosts_tried":[],"files":[],"files_truncated":false,"set_aside":[],"time":"2026-12-29T11:46:31.829Z","kind":"run_ended","actor":"ann (tok_9fdcce816e4b92e5a39a)","seq":9}', '04c0eb36d39760661d885926bb05f5360ae863890f36dfbd8ab08437d937fe5a');
INSERT INTO public.audit VALUES ('local', 1, '{"name":"API_KEY","skill_name":null,"hosts":[],"time":"2026-12-29T11:46:32.169Z","kind":"secret_set","actor":"uid 0","seq":1}', 'ea5f0514e927bdb3e641630500f2d1f600b15539770342f65148739cd841dd0e');
INSERT INTO public.audit VALUES ('local', 2, '{"user":null,"skill_name":"demo","skill_id":"demo-2967bc1648","skill_path":"/srv/released/skills/demo","digest":"v1-7c9d69ea3ca3063d02413fa3cfa0d1a9e32d4a744b8ec6bff5c9288104f51dfc","script_name":null,"runner":null,"args":[],"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":["api.example.com"],"secrets":["API_KEY"],"notes":[],"blocked_hosts":[],"workspace":"/srv/released/work","scope":"always","place":"/srv/released/work","time":"2026-12-29T11:46:32.562Z","kind":"approved","actor":"uid 0","seq":2}', 'c64c554edd4b889270d29fd148016f8b2bdc5a4a23847d184bb86e6eaabc6e86');
INSERT INTO public.audit VALUES ('local', 3, '{"user":null,"skill_name":"demo","skill_id":"demo-2967bc1648","skill_path":"/srv/released/skills/demo","digest":"v1-7c9d69ea3ca3063d02413fa3cfa0d1a9e32d4a744b8ec6bff5c9288104f51dfc","script_name":"a.sh","runner":"bash","args":[],"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":["api.example.com"],"secrets":["API_KEY"],"notes":[],"blocked_hosts":[],"workspace":null,"run_id":"run_17e2c113997c51fd2a1c","session_id":"ses_dee76553d0070f01fb1c","reason":"A grant covers it.","time":"2026-12-29T11:46:33.904Z","kind":"run_allowed","actor":"uid 0","seq":3}', 'e612460fa37aa9db77cabc7b3d380bd1ffbc62c08f5891c36766ee89db0e89b9');
INSERT INTO public.audit VALUES ('local', 4, '{"run_id":"run_17e2c113997c51fd2a1c","session_id":"ses_dee76553d0070f01fb1c","request_id":null,"status":"success","outcome":"It succeeded.","skill_name":"demo","skill_id":"demo-2967bc1648","script_name":"a.sh","exit_code":0,"duration_ms":264,"isolation":"landlock","hosts_tried":[],"files":[],"files_truncated":false,"set_aside":[],"time":"2026-12-29T11:46:34.253Z","kind":"run_ended","actor":"uid 0","seq":4}', '20f0c1cfbf20dc02fa1b055ac9ba9a81d58df00728595b8b982aa74d60c32b35');
INSERT INTO public.audit VALUES ('local', 5, '{"user":null,"skill_name":"other","skill_id":"other-40f31a8651","skill_path":"/srv/released/skills/other","digest":"v1-14afd1f66ba9ca67704530c0f3db12604a14aaeac04e6a12353b059670104e30","script_name":"a.sh","runner":"bash","args":[],"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":[],"secrets":[],"notes":[],"blocked_hosts":[],"workspace":"/srv/released/work","run_id":"run_23cdf23d34e4ed15835f","session_id":null,"request_id":"req_54f6229e688c218c4e30","status":"approval_required","outcome":"It needs the user''s approval, and did not run.","time":"2026-12-29T11:46:34.701Z","kind":"run_pending","actor":"uid 0","seq":5}', '7e21e479998cc40ae670e425037ba2bb1f0da435f62c581212ab17de704cfbc4');
INSERT INTO public.audit_heads VALUES ('team', 9, '04c0eb36d39760661d885926bb05f5360ae863890f36dfbd8ab08437d937fe5a');
INSERT INTO public.audit_heads VALUES ('local', 5, '7e21e479998cc40ae670e425037ba2bb1f0da435f62c581212ab17de704cfbc4');
INSERT INTO public.grants VALUES ('team', 'v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7', 'managed', 'sent-e7175999fb', 'sent', '[]', '{"SKILL.md":"file:a4a68749316c9bb03490a0b4b59c0060ea6729ae75b1bac5bc9aec3f9fdaadbc","a.sh":"file:50f0ebf7859e4d4839c5f933ea38a0945ca355317f6a4680ad7e13e50335323f"}', 1798544790, '[]', '["API_KEY"]', 1);
INSERT INTO public.grants VALUES ('local', 'v1-7c9d69ea3ca3063d02413fa3cfa0d1a9e32d4a744b8ec6bff5c9288104f51dfc', '/srv/released/work', 'demo-2967bc1648', 'demo', '[]', '{"SKILL.md":"file:0ea6f9b62ff415fd10919d50235c1590c4bd74e2b99aac71967320f85de85798","a.sh":"file:50f0ebf7859e4d4839c5f933ea38a0945ca355317f6a4680ad7e13e50335323f","never.sh":"file:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}', 1798544792, '["api.example.com"]', '["API_KEY"]', 2);
INSERT INTO public.manifests VALUES ('team', 'ses_7661909be8ad9f56a995', 5848836753320220833, '\x01120005686f6d657300c0030016686f6d65732f5f73656e742d6537313735393939666200c003001e686f6d65732f5f73656e742d653731373539393966622f2e6167656e747300ed030025686f6d65732f5f73656e742d653731373539393966622f2e6167656e74732f736b696c6c7300ed03002a686f6d65732f5f73656e742d653731373539393966622f2e6167656e74732f736b696c6c732f73656e7401000c2f736b696c6c732f73656e74001e686f6d65732f5f73656e742d653731373539393966622f2e636c6175646500ed030025686f6d65732f5f73656e742d653731373539393966622f2e636c617564652f736b696c6c7300ed03002a686f6d65732f5f73656e742d653731373539393966622f2e636c617564652f736b696c6c732f73656e7401000c2f736b696c6c732f73656e74001d686f6d65732f5f73656e742d653731373539393966622f2e636f64657800ed030024686f6d65732f5f73656e742d653731373539393966622f2e636f6465782f736b696c6c7300ed030029686f6d65732f5f73656e742d653731373539393966622f2e636f6465782f736b696c6c732f73656e7401000c2f736b696c6c732f73656e740009776f726b737061636500c0030010776f726b73706163652f666f6c64657200ed030015776f726b73706163652f666f6c6465722f66696c6502a403aef69cb30dd8f4c17eb3efb3879d8384a2a5018ab8b882b0c387f4ada995c2b8b3ac81b79b020600060010776f726b73706163652f696e2e74787402a403acf69cb30da4a9a9d503e2bd9cafc1bdcfe7a701a680b18ae1b2e5acbd9598b293d3b8f5db9802060006000f776f726b73706163652f696e70757400c003000e776f726b73706163652f6c696e6b01000b666f6c6465722f66696c650010776f726b73706163652f6f757470757400c003');
INSERT INTO public.manifests VALUES ('local', 'ses_dee76553d0070f01fb1c', 5696892326938525155, '\x01040009776f726b737061636500c0030010776f726b73706163652f696e2e74787402a403b2f69cb30defabead301dbbcf2e586d9b9fbbc01bfcafcffdaf0b7ce8f85869a8becccfb8ea801040004000f776f726b73706163652f696e70757400c0030010776f726b73706163652f6f757470757400c003');
INSERT INTO public.migrations VALUES (1);
INSERT INTO public.policies VALUES ('team', '{"default":null,"rules":{"other":"deny"},"scripts_enabled":true}');
INSERT INTO public.requests VALUES ('local', 'req_54f6229e688c218c4e30', 'b36f331fe577c75475b3736562110130', '{"user":null,"skill_name":"other","skill_id":"other-40f31a8651","skill_path":"/srv/released/skills/other","digest":"v1-14afd1f66ba9ca67704530c0f3db12604a14aaeac04e6a12353b059670104e30","script_name":"a.sh","runner":"bash","args":[],"stdin":null,"work_dir":null,"variables":[],"inputs":[],"timeout_seconds":60,"packages":[],"other_packages":[],"hosts":[],"secrets":[],"configured":[],"notes":[],"blocked_hosts":[],"workspace":"/srv/released/work","changes":null}', '/srv/released/work', '{"SKILL.md":"file:be12760e61fc596a8e88e5c0b246428b14d9c8aeebc81487e1dc6d5d4188929f","a.sh":"file:2477f9f055ec3d6315b91a3efa8410101bdc45261d3b9b541ef8b77b34d26f66"}', 0, 1798548394, 1);
INSERT INTO public.runs VALUES ('team', 'run_35812f2f218b27683e61', 'ann', NULL, NULL, NULL, '{"Ok":{"run_id":"run_35812f2f218b27683e61","session_id":"ses_7661909be8ad9f56a995","status":"success","skill_name":"sent","script_name":null,"approved":true,"executed":true,"runner":"bash","args":["-c","mkdir folder && echo inner >folder/file && ln -s folder/file link"],"cwd":"/workspace","timeout_seconds":60,"exit_code":0,"stdout":"","stderr":"","stdout_truncated":false,"stderr_truncated":false,"duration_ms":123,"files":[{"path":"folder/file","size":6,"change":"created"},{"path":"link","size":11,"change":"created"}],"files_truncated":false,"workspace":"/srv/released/state/state/sessions/v1/ses_7661909be8ad9f56a995/workspace","isolation":"landlock","blocked_hosts":[],"request_id":null,"outcome":"It succeeded.","hint":"Only the skill''s bundled scripts get `API_KEY`, and only when they are run directly (`skillcell run`, or the tool run_skill_script). A secret that the user binds to a host works in any command.","interrupted":false,"set_aside":[],"notes":[]}}', 1798544791, NULL, 0, 0, 'ses_7661909be8ad9f56a995', 1);
INSERT INTO public.runs VALUES ('team', 'run_7e4d541df1e198d1e44c', 'ann', NULL, NULL, NULL, '{"Ok":{"run_id":"run_7e4d541df1e198d1e44c","session_id":"ses_7661909be8ad9f56a995","status":"success","skill_name":"sent","script_name":"a.sh","approved":true,"executed":true,"runner":"bash","args":[],"cwd":"/workspace","timeout_seconds":60,"exit_code":0,"stdout":"32 served\n","stderr":"","stdout_truncated":false,"stderr_truncated":false,"duration_ms":254,"files":[],"files_truncated":false,"workspace":"/srv/released/state/state/sessions/v1/ses_7661909be8ad9f56a995/workspace","isolation":"landlock","blocked_hosts":[],"request_id":null,"outcome":"It succeeded.","hint":null,"interrupted":false,"set_aside":[],"notes":[]}}', 1798544791, NULL, 0, 0, 'ses_7661909be8ad9f56a995', 2);
INSERT INTO public.secrets VALUES ('team', '', '', 'API_KEY', '[]', 'environment', '\x01dd6ee5b4f7acbfabc95c6607bf64f3bbfe3c0c453ba6da1cfbab2e897ec3ae48c1cefd365787028a3ef447a5c11d76d4a0f0890f87273416d2223f16', 1798544790);
INSERT INTO public.secrets VALUES ('local', '', '', 'API_KEY', '[]', 'environment', '\x01842c9802a85cfe1ea2b74ae14217123bec487a411105b42a341f0ba64ed37772e9231faf9c31f14d21139588', 1798544792);
INSERT INTO public.sessions VALUES ('team', 'ses_7661909be8ad9f56a995', 1798544790, 1798544791, 'ann', NULL, 21504, 1);
INSERT INTO public.sessions VALUES ('local', 'ses_dee76553d0070f01fb1c', 1798544792, 1798544794, '', NULL, 0, 2);
INSERT INTO public.tokens VALUES ('team', 'tok_9fdcce816e4b92e5a39a', '2f6db5b506196da9e0c90205a785631ff90ff0f919c1ed91488851040ae02908', 'ann', '"admin"', 1798544776, NULL, 1);
INSERT INTO public.uploads VALUES ('team', 'sent', 'v1-325cb22d57173eba4454f6ff6d72337d4f0145b78b68908264b4711541fedcd7', 8192, 1798544790, 1);
SELECT pg_catalog.setval('public.grants_rowid_seq', 2, true);
SELECT pg_catalog.setval('public.requests_rowid_seq', 1, true);
SELECT pg_catalog.setval('public.sessions_rowid_seq', 2, true);
SELECT pg_catalog.setval('public.tickets', 2, true);
SELECT pg_catalog.setval('public.tokens_rowid_seq', 1, true);
SELECT pg_catalog.setval('public.uploads_rowid_seq', 1, true);
ALTER TABLE ONLY public.audit_heads
    ADD CONSTRAINT audit_heads_pkey PRIMARY KEY (tenant);
ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (tenant, seq);
ALTER TABLE ONLY public.grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (tenant, digest, scope);
ALTER TABLE ONLY public.manifests
    ADD CONSTRAINT manifests_pkey PRIMARY KEY (tenant, session_id);
ALTER TABLE ONLY public.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.policies
    ADD CONSTRAINT policies_pkey PRIMARY KEY (tenant);
ALTER TABLE ONLY public.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (tenant, id);
ALTER TABLE ONLY public.requests
    ADD CONSTRAINT requests_tenant_fingerprint_key UNIQUE (tenant, fingerprint);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (tenant, id);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_tenant_user_idempotency_key_key UNIQUE (tenant, "user", idempotency_key);
ALTER TABLE ONLY public.secrets
    ADD CONSTRAINT secrets_pkey PRIMARY KEY (tenant, "user", skill, name);
ALTER TABLE ONLY public.servers
    ADD CONSTRAINT servers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.session_packages
    ADD CONSTRAINT session_packages_pkey PRIMARY KEY (tenant, session_id, skill_id, name);
ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (tenant, id);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_id_key UNIQUE (id);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY public.uploads
    ADD CONSTRAINT uploads_pkey PRIMARY KEY (tenant, name, digest);
CREATE INDEX runs_by_age ON public.runs USING btree (created_at);
CREATE INDEX runs_going ON public.runs USING btree (server) WHERE (server IS NOT NULL);
CREATE INDEX runs_in_line ON public.runs USING btree (session_id) WHERE (server IS NOT NULL);
