# Built from deploy/image/Dockerfile. It serves as both the server and the sandbox, so the two always match.
image: ""
imagePullSecrets: []
replicas: 2

# A Secret whose keys become the server's variables: SKILLCELL_DATABASE_URL, SKILLCELL_STORAGE_URL,
# SKILLCELL_SECRET_KEY, and AWS_* for the bucket.
secret: skillcell

# Names by which the server is called, besides those of its Service.
hosts: []
# How long runs get to end when a replica stops.
graceSeconds: 120
# More of skillcell.toml, such as [limits], [quotas] and [approval].
config: ""

server:
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  # For a cloud's workload identity, in place of keys in the Secret.
  serviceAccountAnnotations: {}
  # Such as a certificate authority, or a folder of skills that `skill_paths` names.
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []

sandboxes:
  # The server can run commands in every pod there, so keep it for sandboxes alone. By default RELEASE-sandboxes.
  namespace: ""
  createNamespace: true
  # The keys of [kubernetes] in skillcell.toml, such as runtime_class, warm_pods and node_selector.
  settings: {}
