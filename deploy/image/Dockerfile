# The image of the controller and the agent. `make dist` adds programs/ and LICENSE to a copy of this folder.
# BASE is Debian 13 or a derivative.
ARG BASE
FROM ${BASE} AS files
ARG PACKAGES="e2fsprogs libudev1 mount util-linux xfsprogs"
RUN dpkg --status $PACKAGES >/dev/null 2>&1 || { apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $PACKAGES; }
COPY collect /
COPY programs/ /usr/bin/
RUN /collect /image /usr/bin/keelstone-agent /usr/bin/keelstone-controller \
    /usr/bin/mount /usr/bin/partx /usr/sbin/blkid /usr/sbin/blockdev /usr/sbin/losetup \
    /usr/sbin/mkfs.ext4 /etc/mke2fs.conf /usr/sbin/mkfs.xfs

# No shell and no package manager.
FROM scratch
COPY --from=files /image /
COPY LICENSE /usr/share/doc/keelstone/copyright
ENV PATH=/usr/sbin:/usr/bin
USER 65532:65532
# These fail if the programs were built against a newer glibc than the base has.
RUN ["keelstone-agent", "--version"]
RUN ["keelstone-controller", "--version"]
ARG VERSION
LABEL org.opencontainers.image.title=Keelstone org.opencontainers.image.version=$VERSION \
      org.opencontainers.image.licenses=Apache-2.0
CMD ["keelstone-controller", "--help"]
