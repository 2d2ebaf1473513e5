apiVersion: v2
name: shop
description: An application whose release waits for all its parts, in this namespace and those below
version: 0.1.0
