# For `with`: Docker or Podman, and the image as `skillcell image build` makes it.

export DOCKER_HOST=unix://$AREA/engine.sock DOCKER_CONFIG=$AREA/client SKILLCELL_TEST_BACKEND=container
if [ "$engine" = podman ]; then
    daemon engine podman --root "$AREA/data" --cgroup-manager cgroupfs --events-backend file system service --time 0 "$DOCKER_HOST"
else
    daemon engine dockerd --host "$DOCKER_HOST" --data-root "$AREA/data" --bridge none --iptables=false --ip-forward=false \
        --add-runtime crun=crun
fi
api() { curl --silent --fail --unix-socket "$AREA/engine.sock" "http://engine$1" "${@:2}"; }
eventually api /_ping
api '/images/create?fromSrc=-&repo=localhost/base:1' --request POST --header 'Content-Type: application/x-tar' \
    --upload-file "$STORE/base.tar" >/dev/null
strip -o "$AREA/skillcell" "$PROGRAM"
image=$("$AREA/skillcell" --json image build --base localhost/base:1 2>"$AREA/build.log" | grep -o 'localhost/skillcell:[^"]*') ||
    { cat "$AREA/build.log" >&2; exit 1; }
export SKILLCELL_TEST_IMAGE=$image

if [ "$engine" = e2b ]; then
    export E2B_API_KEY=e2b_0123456789 E2B_API_URL=http://127.0.0.1:3000 E2B_SANDBOX_URL=http://127.0.0.1:3000 SKILLCELL_TEST_BACKEND=e2b
    daemon e2b python3 "$here/../../crates/backends/tests/e2b/fake.py"
    eventually curl --silent "$E2B_API_URL"
fi

none_left() { [ "$(api '/containers/json?all=true')" = '[]' ] && ! api /volumes | grep -q Mountpoint; }
