<?xml version="1.0" encoding="UTF-8"?>
<component type="desktop-application">
  <id>app.rigtune.Rigtune</id>
  <name>Rigtune</name>
  <summary>Find the fastest way to run a language model</summary>
  <metadata_license>MIT</metadata_license>
  <project_license>MIT</project_license>
  <description>
    <p>
      Rigtune tunes a GGUF language model for one Linux workstation, on its own engine or on your llama.cpp. It shows
      the sockets and GPUs, live memory bandwidth and DIMM temperatures, and exports a config that reproduces the result.
    </p>
  </description>
  <launchable type="desktop-id">rigtune.desktop</launchable>
  <provides>
    <binary>rigtune</binary>
  </provides>
  <content_rating type="oars-1.1"/>
</component>
