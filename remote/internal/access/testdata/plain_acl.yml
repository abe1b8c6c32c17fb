globalWhiteRemoteAddresses:
  - 10.10.103.*
  - 192.168.0.{7,9}

accounts:
  - accessKey: shop-app
    secretKey: 01234567
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: DENY
    defaultGroupPerm: DENY
    topicPerms:
      - orders=PUB|SUB
      - audit=PUB
      - prices=SUB
      - payroll=DENY
    groupPerms:
      # the shop's own
      - billing=SUB

  - accessKey: operator
    secretKey: operator-secret
    whiteRemoteAddress: 172.16.1-3.*
    admin: true
