# Would fit in the company's budget, were it not for shop's guaranteed share.
apiVersion: v1
kind: Pod
metadata: {name: borrower, namespace: reports}
spec:
  containers:
  - name: borrower
    image: nginx
    resources:
      requests: {cpu: "2", memory: 1Gi}
