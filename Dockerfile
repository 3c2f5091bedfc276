FROM python:3.14-slim-bookworm

# g++ compiles learners' updates and, with swig, Box2D. OSMesa draws MuJoCo's videos with no display.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libosmesa6 swig \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /app
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt ".[box2d,lab,presets]" \
    && useradd --create-home --uid 1000 gymdeck \
    && install --directory --owner gymdeck --mode 700 /data

USER gymdeck
ENV GYMDECK_HOME=/data PYTHONUNBUFFERED=1
EXPOSE 8000
CMD ["gymdeck", "serve", "--host", "0.0.0.0"]
