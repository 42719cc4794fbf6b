# The image that `make image` packs, for those who prefer a container engine.
FROM rust:1.95-bookworm AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends conntrack containernetworking-plugins iproute2 ipset iptables \
    netbase nftables patchelf
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p podnet \
 && image/rootfs target/release/podnet /rootfs

FROM scratch
COPY --from=build /rootfs /
ENV PATH=/usr/bin:/usr/sbin
USER 65532:65532
ENTRYPOINT ["/usr/bin/podnet"]
