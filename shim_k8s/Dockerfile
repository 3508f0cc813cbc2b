# Build from the top of the repository:
#   docker build -f shim_k8s/Dockerfile -t corral:0.1.0 .
ARG BASE=python:3.14-slim

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY cli cli
COPY core core
COPY proto proto
COPY shim_k8s/corral_k8s shim_k8s/corral_k8s
COPY shim_mock shim_mock
# pip compiles the modules here, since a read-only root could not keep that work.
RUN python -m venv --without-pip /opt/corral \
 && python -m pip --python /opt/corral/bin/python install --no-cache-dir .

FROM ${BASE}
COPY --from=build /opt/corral /opt/corral
ENV PATH=/opt/corral/bin:$PATH
# A number, so that the kubelet can see that it is not root.
USER 65532:65532
EXPOSE 9080 9090
ENTRYPOINT ["corral"]
CMD ["--help"]
