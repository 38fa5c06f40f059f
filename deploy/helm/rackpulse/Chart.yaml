apiVersion: v2
name: rackpulse
description: Telemetry for GPU clusters
version: 0.1.0
appVersion: 0.1.0
