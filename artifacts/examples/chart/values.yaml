image: shop:1
replicas: 1
