apiVersion: v2
name: procura
description: A gateway that lets a bank's customers' AI agents act without a shared password
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
