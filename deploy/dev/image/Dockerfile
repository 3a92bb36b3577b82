# Debian 13 or a derivative. Without `make BASE=...` it is bootstrapped with the packages already in it.
ARG BASE
FROM ${BASE} AS packages
COPY packages /usr/local/share/packages
RUN xargs dpkg --status </usr/local/share/packages >/dev/null 2>&1 || { apt-get update && \
    DEBIAN_FRONTEND=noninteractive xargs apt-get install -y --no-install-recommends </usr/local/share/packages; }
# Debian's rules would probe the machine's own disks and change their modes in the shared /dev.
RUN rm -f /usr/lib/udev/rules.d/*

FROM packages AS toolbox-files
COPY collect-toolbox /
RUN /collect-toolbox /toolbox

FROM scratch AS toolbox
COPY --from=toolbox-files /toolbox /
ENV PATH=/usr/bin
# Process 1 gets no default action for SIGTERM, so a bare `sleep` would wait to be killed.
CMD ["sh", "-c", "trap 'exit 0' TERM INT; sleep infinity & wait"]

FROM packages AS cluster
COPY bin/ /usr/local/bin/
ENV PATH=/opt/keelstone:/usr/local/bin:/usr/sbin:/usr/bin:/opt/kubernetes
