# For `with`: PostgreSQL, over TLS and with a password, and SeaweedFS for S3, with the bucket `test`.

# An address of our own loopback that a pod can reach too.
export NODE=10.96.0.1
ip address add $NODE/32 dev lo
chmod 755 "$AREA"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=node -addext subjectAltName=IP:$NODE \
    -addext basicConstraints=CA:FALSE -keyout "$AREA/node.key" -out "$AREA/node.crt" 2>/dev/null

export AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test-secret AWS_ENDPOINT_URL=http://$NODE:8333 AWS_REGION=us-east-1
mkdir "$AREA/weed"
daemon weed weed server -dir weed -ip $NODE -master.telemetry=false -master.volumeSizeLimitMB 256 -volume.max 100 -s3

export PGDATA=$AREA/postgres PGHOST=$NODE PGUSER=postgres PGPASSWORD=test-password PGSSLROOTCERT=$AREA/node.crt
install -d -o postgres "$PGDATA" /run/postgresql
export SKILLCELL_TEST_PG_CTL="setpriv --reuid postgres --regid postgres --clear-groups env -C / $(printf '%s\n' /usr/lib/postgresql/*/bin/pg_ctl | tail -n 1) --silent --log $PGDATA/log"
echo $PGPASSWORD >"$AREA/password"
$SKILLCELL_TEST_PG_CTL init --options "--no-sync --auth=scram-sha-256 --pwfile=$AREA/password"
install -m 600 -o postgres "$AREA/node.key" "$PGDATA/server.key"
install "$AREA/node.crt" "$PGDATA/server.crt"
echo 'hostssl all all all scram-sha-256' >"$PGDATA/pg_hba.conf"
printf '%s\n' "listen_addresses = '$NODE'" 'ssl = on' 'max_connections = 300' >>"$PGDATA/postgresql.conf"
$SKILLCELL_TEST_PG_CTL start

s3() { curl --silent --fail --aws-sigv4 aws:amz:$AWS_REGION:s3 --user $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY \
    --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$AWS_ENDPOINT_URL/$1" "${@:2}"; }
eventually s3 test --request PUT
eventually s3 test/ready --request PUT --data yes

none_left() { true; }
