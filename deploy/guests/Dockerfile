# The image of a guest's container. It holds QEMU, and is also the guest's root filesystem. The context is deploy.
ARG BASE
FROM ${BASE}
COPY dev/image/packages guests/install-kernel /usr/local/share/
RUN apt-get update && DEBIAN_FRONTEND=noninteractive xargs apt-get install -y --no-install-recommends \
    fio kmod qemu-system-x86 qemu-utils xz-utils </usr/local/share/packages && /usr/local/share/install-kernel

# The agent runs inside /image, which has the files of the product's image and no others.
COPY image/collect image/tools /usr/local/share/
RUN /usr/local/share/collect /image $(cat /usr/local/share/tools) && \
    mkdir -p /image/dev /image/proc /image/sys /image/opt/keelstone /image/usr/lib/modules
COPY dev/image/bin/daemon guests/bin/ /usr/local/bin/
ENV PATH=/opt/keelstone:/usr/local/bin:/usr/sbin:/usr/bin:/opt/kubernetes
