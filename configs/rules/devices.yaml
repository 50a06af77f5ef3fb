# Network and device identifiers.
version: 1
rules:
  - id: ipv4
    pattern: '(?<![0-9a-z.]|(?:version|section|chrome/|v\.) ?)(?![0-9](?:\.[0-9]){3}(?![0-9]))[0-9]{1,3}(?:\.[0-9]{1,3}){3}(?![0-9]|\.[0-9])'
    check: ip_address
    hits: ['from 203.0.113.57.']
    misses: ['127.0.0.1', '192.168.1.1', '8.8.8.8', 'version 10.2.14.1', 'see 4.2.1.3', '300.1.1.1']
  - id: ipv6
    pattern: '(?<![0-9a-z]|[0-9a-f]:)[0-9a-f]{4}(?::{1,2}[0-9a-f]{1,4}){2,7}(?![0-9a-z])'
    check: ip_address
    hits: ['2001:DB8:7F2::C41:1', 'ip:2001:0db8:0:0:0:9a3e:07d2:5b16']
    misses: ['::1', 'fe80::1', '2031:12:30', 'std::vector']
  - id: mac_address
    pattern: '(?<![0-9a-z]|[0-9a-f][:-])(?:[0-9a-f]{2}(?::[0-9a-f]{2}){5}|(?=[0-9-]*[a-f])[0-9a-f]{2}(?:-[0-9a-f]{2}){5})(?![0-9a-z])'
    check: secret
    hits: ['3c:22:fb:01:9a:7e', '3C-22-FB-01-9A-7E']
    misses: ['ff:ff:ff:ff:ff:ff', '12:30:45', '01-02-03-04-05-06']
  - id: device_labelled
    pattern: '(?<![a-z])(?:imei|imsi|iccid|idfa|idfv|gaid|udid|rfid|vin|(?:android|device|advertising)[ _-]?id|serial[ _](?:number|no)|seriennummer|s/n)(?: number)?(?: is)?["'' .:=#]{1,5}(?P<value>[0-9a-z][0-9a-z-]{7,})'
    check: mixed_secret
    hits: ['IMEI: 490154203237518', '"android_id": "9774d56d682e549c"', 'VIN 1M8GDM9AXKP042788']
    misses: ['device_id: required', 'the serial number identifies it']
  - id: coordinates_labelled
    pattern: '(?<![a-z])(?:my (?:location|position|home)|i am at|i live at|gps)(?: is)?[ :=(]{1,3}(?P<value>-?[0-9]{1,2}\.[0-9]{4,}, ?-?[0-9]{1,3}\.[0-9]{4,})'
    hits: ['my location is 48.85837, 2.29448']
    misses: ['weights 48.85837, 2.29448']
  # Examples name a city with four decimals or so. Six point at a door.
  - id: coordinates_precise
    pattern: '(?<![a-z])(?:lat(?:itude)?|lon(?:gitude)?|lng|coord(?:inate)?s|location|geo)["'' :=(\[]{1,6}(?P<value>-?[0-9]{1,3}\.[0-9]{6,})'
    hits: ['"lat": 48.858370123', 'coordinates: [-0.127758300, 51.507350900]']
    misses: ['latitude: 48.8584', 'a loss of 0.123456789']
