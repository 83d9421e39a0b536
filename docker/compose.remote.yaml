# Opens RabbitMQ, over TLS only, to workers on other machines.
services:
  rabbitmq:
    ports: ["5671:5671"]
    networks: [outside]
    volumes: ["./tls:/etc/rabbitmq/tls:ro"]
    configs:
      - {source: tls, target: /etc/rabbitmq/conf.d/30-tls.conf}

configs:
  tls:
    content: |
      listeners.ssl.default = 5671
      ssl_options.certfile = /etc/rabbitmq/tls/certificate.pem
      ssl_options.keyfile = /etc/rabbitmq/tls/key.pem
      # Workers log in with a password, and show no certificate.
      ssl_options.verify = verify_none
