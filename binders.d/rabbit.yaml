types: [rabbit, rabbitmq]
command: streamhost-rabbit
env: [VCAP_SERVICES]
