# Build from the repository's top: docker build -f docker/Dockerfile -t dumpscope .
FROM python:3.11-slim AS build
ENV PATH=/opt/dumpscope/bin:$PATH NUMBA_CACHE_DIR=/opt/dumpscope/kernels
COPY . /source
# Numba reads no cache that it cannot write, and the container may run as any user.
RUN python -m venv /opt/dumpscope \
    && pip install --no-cache-dir '/source[cluster]' \
    && python /source/docker/compile_kernels.py \
    && chmod -R a+rwX "$NUMBA_CACHE_DIR"

FROM python:3.11-slim
COPY --from=build /opt/dumpscope /opt/dumpscope
RUN mkdir /dumps && mkdir --mode 1777 /state
# HOME and USER stand in for the passwd entry that the dump's owner lacks here.
ENV PATH=/opt/dumpscope/bin:$PATH \
    NUMBA_CACHE_DIR=/opt/dumpscope/kernels \
    HOME=/tmp \
    USER=dumpscope \
    DUMPSCOPE_HOST=0.0.0.0 \
    DUMPSCOPE_STATE=/state/server
# MindSpore writes files that only their owner can read: run with --user UID:GID of that owner.
USER 10001:10001
VOLUME /state
EXPOSE 8000
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import httpx, os; httpx.get(('https' if os.getenv('DUMPSCOPE_TLS_CERT') else 'http') + '://127.0.0.1:' + os.getenv('DUMPSCOPE_PORT', '8000') + '/healthz', verify=False, trust_env=False).raise_for_status()"]
CMD ["dumpscope", "serve", "/dumps"]
