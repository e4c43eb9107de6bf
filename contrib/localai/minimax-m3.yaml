# A LocalAI model that is served by `emtri serve --port 8090`. See docs/clients.md.
name: minimax-m3
backend: cloud-proxy
proxy:
  mode: passthrough # `translate` drops temperature and top_p
  provider: openai
  upstream_url: http://127.0.0.1:8090/v1/chat/completions
pii:
  enabled: false # this backend filters personal data unless told not to
