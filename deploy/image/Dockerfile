# The image of the controller and the agent. `make dist` adds programs/ and LICENSE to a copy of this folder.
# BASE is Debian 13 or a derivative.
ARG BASE
FROM ${BASE} AS files
ARG PACKAGES="cryptsetup-bin e2fsprogs kmod libudev1 lvm2 mount smartmontools thin-provisioning-tools util-linux xfsprogs"
RUN dpkg --status $PACKAGES >/dev/null 2>&1 || { apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $PACKAGES; }
COPY collect tools /
COPY programs/ /usr/bin/
# Among the tools is liblzma, which modprobe loads only when it meets a compressed module.
RUN /collect /image /usr/bin/keelstone-agent /usr/bin/keelstone-controller $(cat /tools)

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
