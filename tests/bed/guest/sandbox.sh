#!/bin/sh
# Holds a pod's namespaces, as the pause container does.
trap exit TERM
sleep 2147483647 &
wait
