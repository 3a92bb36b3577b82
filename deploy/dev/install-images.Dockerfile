# Images that only the install test runs. The context is deploy/image.
ARG BASE
FROM ${BASE} AS files
ENV DEBIAN_FRONTEND=noninteractive
# Unpacked, not installed: the server needs none of the large packages that it depends on.
RUN apt-get update && apt-get install -y --no-install-recommends nats-server busybox libpq5 libicu76 libnuma1 \
    liburing2 libxml2 libreadline8t64 && \
    apt-get download postgresql-17 postgresql-client-17 && for package in *.deb; do dpkg-deb -x "$package" /; done
COPY collect /
RUN /collect /nats /usr/sbin/nats-server
RUN cd /usr/lib/postgresql/17 && \
    /collect /postgres /usr/bin/busybox /usr/bin/sh $PWD/lib/plpgsql.so $PWD/lib/dict_snowball.so \
      $(for program in initdb postgres pg_isready pgbench psql; do echo $PWD/bin/$program; done) && \
    cp -a --parents /usr/share/postgresql /usr/share/zoneinfo /postgres && \
    mkdir -m 1777 /postgres/tmp && echo postgres:x:999:999::/tmp:/bin/sh >/postgres/etc/passwd

# Like the official image, it holds the server alone, as its entry point.
FROM scratch AS nats
COPY --from=files /nats /
ENTRYPOINT ["/usr/sbin/nats-server"]

FROM scratch AS postgres
COPY --from=files /postgres /
ENV PATH=/usr/lib/postgresql/17/bin:/usr/bin PGHOST=/tmp PGDATA=/data/postgres
USER 999:999
CMD ["sh", "-ec", "[ -d $PGDATA ] || initdb --no-locale --data-checksums --no-sync; exec postgres -k /tmp"]
