# On one node a second replica protects from nothing.
controller:
  replicas: 1
nats:
  replicas: 1
