apiVersion: v2
name: shelf
description: A CSI chart whose driver does not exist, with wiring faults that can be switched on
version: 1.0.0
