# Written by Webhook Inbox, and yours to extend with variables, policies, resources and outputs: `inbox upgrade`
# keeps your edits. Set parameters in samconfig.toml, and keep the logical ids and outputs that are here.
AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Webhook Inbox. Verifies, stores and processes webhooks, and alerts on silence.

Metadata:
  WebhookInbox:
    Version: 0.3.0 # The build refuses any other version of the library.

Parameters:
  Environment:
    Description: The environment's name in samconfig.toml. Selects [sources.NAME.env.ENVIRONMENT] in inbox.toml.
    Type: String # No default, which would stand in unseen when `--parameter-overrides` replaces samconfig.toml's.
    AllowedPattern: "[A-Za-z0-9_-]+"
  AlarmEmail:
    Description: Where alerts go. AWS first sends a link that must be confirmed.
    Type: String
    Default: ""
    AllowedPattern: "|[^@\\s]+@[^@\\s]+"
    ConstraintDescription: must be one e-mail address
  Gateway:
    Description: rest passes bytes that are not UTF-8, and inflates a compressed body. http is cheaper and keeps the raw query string.
    Type: String
    Default: rest
    AllowedValues: [rest, http]
  RateLimit:
    Description: Deliveries a second, over all sources, above which the gateway answers 429.
    Type: Number
    Default: 500 # Half of what one DynamoDB partition can write.
    MinValue: 1
  BurstLimit:
    Description: Deliveries that may arrive at once.
    Type: Number
    Default: 1000 # Below the account quota of the smallest regions, 1,250.
    MinValue: 1
  ParallelizationFactor:
    Description: Processors for each stream shard.
    Type: Number
    Default: 1 # A new account may run only 10 functions at once, and the receiver needs them.
    MinValue: 1
    MaxValue: 10
  QueueConcurrency:
    Description: Processors that take work from the run queue at once. `inbox doctor` says how many the account allows.
    Type: Number
    Default: 2 # The least that Lambda accepts. A new account may run only 10 functions at once.
    MinValue: 2
    MaxValue: 1000
  ProcessorMemory:
    Description: Megabytes for the handlers. CPU grows with it.
    Type: Number
    Default: 512
    MinValue: 256
    MaxValue: 10240
  LogRetentionDays:
    Description: How long the functions' logs are kept.
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 3653]
  CreateDashboard:
    Description: Whether to make a CloudWatch dashboard, which costs $3 a month beyond an account's first three.
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  HandlerPolicyArns:
    Description: Managed IAM policies that the handlers need, separated by commas.
    Type: CommaDelimitedList
    Default: ""
  SubnetIds:
    Description: Private subnets for the processor, separated by commas. They need SecurityGroupIds.
    Type: CommaDelimitedList
    Default: ""
  SecurityGroupIds:
    Description: Security groups for the processor, separated by commas.
    Type: CommaDelimitedList
    Default: ""
  KmsKeyArn:
    Description: A customer-managed KMS key for the tables, the bucket and the secrets.
    Type: String
    Default: ""
    AllowedPattern: "|arn:[^:]+:kms:.+:key/.+"
    ConstraintDescription: must be the ARN of a KMS key, not of an alias
  DomainName:
    Description: A custom domain, such as hooks.example.com.
    Type: String
    Default: ""
    AllowedPattern: "[a-z0-9.-]*"
    ConstraintDescription: must be a host name in lower case, without https://
  CertificateArn:
    Description: An ACM certificate for DomainName, in the stack's region.
    Type: String
    Default: ""
  HostedZoneId:
    Description: The Route 53 zone in which to create DomainName. Without it, point a CNAME at the output DomainTarget.
    Type: String
    Default: ""
  WebAclArn:
    Description: A regional WAF web ACL for the REST gateway.
    Type: String
    Default: ""
  RestoredStreamArn:
    Description: The stream of a restored table, named STACK.events-SUFFIX, to use in place of the stack's own.
    Type: String
    Default: ""
    AllowedPattern: "|arn:[^:]+:dynamodb:[^/]+/[^/.]+\\.events[^/]*/stream/.+"
    ConstraintDescription: must be the stream ARN of a table named STACK.events-SUFFIX
  TenantTableExists:
    Description: Whether to use the table STACK.tenants that a rollback or a deleted stack has left, and create none.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  HandlersMayEraseTenants:
    Description: Whether handlers have ErasurePolicy, with which they can erase any tenant's events.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]

Rules:
  DomainHasCertificate:
    RuleCondition: !Not [!Equals [!Ref DomainName, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref CertificateArn, ""]]
        AssertDescription: DomainName needs CertificateArn.
  WebAclHasRestGateway:
    RuleCondition: !Not [!Equals [!Ref WebAclArn, ""]]
    Assertions:
      - Assert: !Equals [!Ref Gateway, rest]
        AssertDescription: WAF cannot protect an HTTP API. Set Gateway=rest, or clear WebAclArn.

Conditions:
  IsRest: !Equals [!Ref Gateway, rest]
  IsHttp: !Equals [!Ref Gateway, http]
  OwnsTable: !Equals [!Ref RestoredStreamArn, ""]
  OwnsTenantTable: !Equals [!Ref TenantTableExists, "false"]
  HandlersErase: !Equals [!Ref HandlersMayEraseTenants, "true"]
  HasEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  HasDashboard: !Equals [!Ref CreateDashboard, "true"]
  HasHandlerPolicies: !Not [!Equals [!Select [0, !Ref HandlerPolicyArns], ""]]
  HasVpc: !Not [!Equals [!Select [0, !Ref SubnetIds], ""]]
  HasSecurityGroups: !And [!Condition HasVpc, !Not [!Equals [!Select [0, !Ref SecurityGroupIds], ""]]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasDomain: !Not [!Equals [!Ref DomainName, ""]]
  HasZone: !And [!Condition HasDomain, !Not [!Equals [!Ref HostedZoneId, ""]]]
  HasWebAcl: !And [!Condition IsRest, !Not [!Equals [!Ref WebAclArn, ""]]]
  IsAws: !Or # False on MiniStack, which gives conditions no partition.
    - !Equals [!Ref AWS::Partition, aws]
    - !Equals [!Ref AWS::Partition, aws-cn]
    - !Equals [!Ref AWS::Partition, aws-eusc]
    - !Equals [!Ref AWS::Partition, aws-us-gov]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [x86_64]
    Handler: app.handler
    Environment:
      Variables:
        INBOX_STACK: !Ref AWS::StackName
        INBOX_ENVIRONMENT: !Ref Environment
        INBOX_TABLE: !If [OwnsTable, !Ref Table, !Select [1, !Split [/, !Sub "${RestoredStreamArn}/"]]]
        INBOX_BUCKET: !Ref Bucket
        # Unset in AWS. `sam local invoke --env-vars` can set only what is declared.
        AWS_ENDPOINT_URL: !Ref AWS::NoValue

Resources:
  # ---- Storage ----

  Table:
    # checkov:skip=CKV_AWS_119:Set KmsKeyArn for a KMS key of your own.
    Type: AWS::DynamoDB::Table
    Condition: OwnsTable
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      # CloudFormation refuses to replace a resource that has a fixed name, so no deploy can swap in an
      # empty table. No stack's name has a dot, so the policies' STACK.events* matches no other stack.
      TableName: !Sub ${AWS::StackName}.events
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: due_pk, AttributeType: S}
        - {AttributeName: due_sk, AttributeType: S}
        - {AttributeName: timeline_pk, AttributeType: S}
        - {AttributeName: timeline_sk, AttributeType: "N"}
        - {AttributeName: tenant_pk, AttributeType: S}
        - {AttributeName: tenant_sk, AttributeType: "N"}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: due
          KeySchema:
            - {AttributeName: due_pk, KeyType: HASH}
            - {AttributeName: due_sk, KeyType: RANGE}
          Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [since]}
        - IndexName: timeline
          KeySchema:
            - {AttributeName: timeline_pk, KeyType: HASH}
            - {AttributeName: timeline_sk, KeyType: RANGE}
          Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [type, key_id]}
        - IndexName: tenant # Only what has a tenant is in it.
          KeySchema:
            - {AttributeName: tenant_pk, KeyType: HASH}
            - {AttributeName: tenant_sk, KeyType: RANGE}
          Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [type, key_id]}
      StreamSpecification: {StreamViewType: NEW_IMAGE}
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      SSESpecification: !If
        - HasKey
        - {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}
        - !Ref AWS::NoValue # DynamoDB's own KMS key

  # Tenants' keys are not in the first table, because IAM cannot hide an item from those who read its stream.
  TenantTable:
    # checkov:skip=CKV_AWS_119:Set KmsKeyArn for a KMS key of your own.
    Type: AWS::DynamoDB::Table
    Condition: OwnsTenantTable
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TableName: !Sub ${AWS::StackName}.tenants
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: due_pk, AttributeType: S}
        - {AttributeName: due_sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: due
          KeySchema:
            - {AttributeName: due_pk, KeyType: HASH}
            - {AttributeName: due_sk, KeyType: RANGE}
          Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [since]}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      SSESpecification: !If
        - HasKey
        - {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}
        - !Ref AWS::NoValue

  Bucket:
    # checkov:skip=CKV_AWS_18:Access logs need a second bucket. CloudTrail's data events can audit this one.
    # checkov:skip=CKV_AWS_19:It is encrypted either way, but checkov cannot read the condition.
    # checkov:skip=CKV_AWS_21:Old versions would keep erased payloads.
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      # The watchdog removes objects. An expiry on any other prefix would take the bodies of failed events.
      LifecycleConfiguration:
        Rules:
          - {Id: quarantine, Prefix: quarantine/, ExpirationInDays: 31, Status: Enabled}
          # Point-in-time backups last 35 days, but a restored table or a backup of your own may be attached later.
          - {Id: erasures, Prefix: erasures/, ExpirationInDays: 400, Status: Enabled}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - BucketKeyEnabled: true
            ServerSideEncryptionByDefault:
              SSEAlgorithm: !If [HasKey, "aws:kms", AES256]
              KMSMasterKeyID: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: HttpsOnly
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool: {aws:SecureTransport: "false"}
              NotIpAddress: {aws:SourceIp: 127.0.0.1/32} # Only an emulator sees this address.

  RunQueue:
    # checkov:skip=CKV_AWS_27:A message holds only a job's id, so SQS's own KMS key is enough.
    Type: AWS::SQS::Queue
    Properties:
      # No dead-letter queue: the table counts attempts, and the watchdog queues a lost job again.
      SqsManagedSseEnabled: true
      VisibilityTimeout: 330 # Outlasts the processor's timeout.
      MessageRetentionPeriod: 345600 # Four days

  # The next two have no value here, so that no deploy can overwrite what `inbox secret set` wrote.
  KeysSecret:
    Type: AWS::SecretsManager::Secret
    DeletionPolicy: RetainExceptOnCreate # CloudFormation would delete it with no time to recover it.
    UpdateReplacePolicy: Retain
    Properties:
      Description: !Sub "${AWS::StackName}: the senders' signing keys. Change them with `inbox secret`."
      KmsKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  HandlerSecrets:
    Type: AWS::SecretsManager::Secret
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: !Sub "${AWS::StackName}: what handlers read with secret()."
      KmsKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  CanarySecret:
    Type: AWS::SecretsManager::Secret
    Properties:
      Description: !Sub "${AWS::StackName}: the key that signs the watchdog's canary."
      KmsKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      GenerateSecretString: {PasswordLength: 48, ExcludePunctuation: true}

  AlertsSecret:
    Type: AWS::SecretsManager::Secret
    Properties:
      Description: !Sub "${AWS::StackName}: the chat webhook. Change it with `inbox alerts`."
      KmsKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  # ---- Gateway ----

  RestApi:
    # checkov:skip=CKV_AWS_73:Traces record URLs, whose queries may hold a token.
    # checkov:skip=CKV_AWS_76:It needs an account-wide role. The receiver logs each delivery to a source.
    # checkov:skip=CKV_AWS_120:A cached reply would acknowledge a delivery that was never stored.
    Type: AWS::Serverless::Api
    Condition: IsRest
    Properties:
      Name: !Ref AWS::StackName
      StageName: hooks
      OpenApiVersion: 3.0.1 # Without it, SAM adds a second stage that has no throttle.
      EndpointConfiguration: {Type: REGIONAL}
      BinaryMediaTypes: ["*/*"] # Every body arrives as base64, so its signature still fits.
      MethodSettings:
        - ResourcePath: /*
          HttpMethod: "*"
          ThrottlingRateLimit: !Ref RateLimit
          ThrottlingBurstLimit: !Ref BurstLimit
      DefinitionBody:
        openapi: 3.0.1
        info: {title: !Ref AWS::StackName, version: "1"}
        x-amazon-apigateway-gateway-responses:
          MISSING_AUTHENTICATION_TOKEN: # The gateway's name for an unknown path
            statusCode: 404
            responseTemplates: {application/json: '{"message": "Not Found"}'}
        paths:
          /{source}:
            parameters:
              - {name: source, in: path, required: true, schema: {type: string}}
            post:
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${Receiver.Arn}/invocations
            put:
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${Receiver.Arn}/invocations
            options: # Handshakes
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${Receiver.Arn}/invocations
            get: # Handshakes
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${Receiver.Arn}/invocations
            x-amazon-apigateway-any-method: # The receiver answers 405.
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${Receiver.Arn}/invocations
          /{source}/{rest+}: # Some senders add the event's type to the URL.
            parameters:
              - {name: source, in: path, required: true, schema: {type: string}}
              - {name: rest, in: path, required: true, schema: {type: string}}
            post:
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${Receiver.Arn}/invocations
            put:
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${Receiver.Arn}/invocations
            get:
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${Receiver.Arn}/invocations

  HttpApi:
    Type: AWS::ApiGatewayV2::Api
    Condition: IsHttp
    Properties:
      Name: !Ref AWS::StackName
      ProtocolType: HTTP

  HttpIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: IsHttp
    Properties:
      ApiId: !Ref HttpApi
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt Receiver.Arn
      PayloadFormatVersion: "2.0"

  HttpRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: IsHttp
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: ANY /{source}
      Target: !Sub integrations/${HttpIntegration}

  HttpSubPathRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: IsHttp
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: ANY /{source}/{rest+}
      Target: !Sub integrations/${HttpIntegration}

  HttpStage:
    Type: AWS::ApiGatewayV2::Stage
    Condition: IsHttp
    Properties:
      ApiId: !Ref HttpApi
      StageName: $default
      AutoDeploy: true
      DefaultRouteSettings:
        ThrottlingRateLimit: !Ref RateLimit
        ThrottlingBurstLimit: !Ref BurstLimit

  GatewayPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref Receiver
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub
        - arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*
        - Api: !If [IsRest, !Ref RestApi, !Ref HttpApi]

  Domain:
    Type: AWS::ApiGatewayV2::DomainName
    Condition: HasDomain
    Metadata:
      cfn-lint: {config: {ignore_checks: [W1030]}} # A rule above refuses the empty CertificateArn.
    Properties:
      DomainName: !Ref DomainName
      DomainNameConfigurations:
        - {CertificateArn: !Ref CertificateArn, EndpointType: REGIONAL, SecurityPolicy: TLS_1_2}

  DomainMapping:
    Type: AWS::ApiGatewayV2::ApiMapping
    Condition: HasDomain
    Properties:
      DomainName: !Ref Domain
      ApiId: !If [IsRest, !Ref RestApi, !Ref HttpApi]
      # Here and below, `!Ref RestApi.Stage` would stop the CDK's CfnInclude.
      Stage: !If [IsRest, !Sub "${RestApi.Stage}", !Ref HttpStage]

  DomainRecord:
    Type: AWS::Route53::RecordSet
    Condition: HasZone
    Properties:
      HostedZoneId: !Ref HostedZoneId
      Name: !Ref DomainName
      Type: A
      AliasTarget:
        DNSName: !GetAtt Domain.RegionalDomainName
        HostedZoneId: !GetAtt Domain.RegionalHostedZoneId

  WebAclAssociation:
    Type: AWS::WAFv2::WebACLAssociation
    Condition: HasWebAcl
    Properties:
      WebACLArn: !Ref WebAclArn
      ResourceArn: !Sub
        - arn:${AWS::Partition}:apigateway:${AWS::Region}::/restapis/${RestApi}/stages/${Stage}
        - Stage: !Sub "${RestApi.Stage}"

  # ---- Receiver ----

  Receiver:
    # checkov:skip=CKV_AWS_115:Reserving concurrency fails in a new account.
    # checkov:skip=CKV_AWS_116:It is called synchronously: the sender sees a failure.
    # checkov:skip=CKV_AWS_117:It calls only public endpoints.
    # checkov:skip=CKV_AWS_173:The variables hold names, never secrets.
    Type: AWS::Serverless::Function
    DependsOn: Processor # A new source's handlers are in place before its first event.
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: Verifies deliveries and stores their events.
      CodeUri: src/receiver/
      Role: !GetAtt ReceiverRole.Arn
      MemorySize: 1024 # For the CPU that comes with it: a cold start must fit a sender's deadline.
      Timeout: 10
      LoggingConfig:
        LogGroup: !Ref ReceiverLog
        LogFormat: JSON
        ApplicationLogLevel: INFO # A higher level would drop the metrics that the alarms watch.
        SystemLogLevel: WARN # Lambda reports only invocations that fail. INFO adds each one's time and memory.
      Environment:
        Variables:
          INBOX_KEYS: !Ref KeysSecret
          INBOX_CANARY_KEY: !Ref CanarySecret

  ReceiverLog:
    # checkov:skip=CKV_AWS_158:Logs hold identifiers, never payloads, keys or secrets.
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /webhook-inbox/${AWS::StackName}/receiver
      RetentionInDays: !Ref LogRetentionDays

  ReceiverRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      Policies:
        - PolicyName: receive
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: dynamodb:PutItem
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.events*
                Condition: # Do not limit dynamodb:ReturnValues. Every put asks for the item that has its primary key.
                  ForAllValues:StringLike: {dynamodb:LeadingKeys: ["event#*"]}
              - Effect: Allow
                Action: dynamodb:UpdateItem
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.events*
                Condition:
                  ForAllValues:StringLike: {dynamodb:LeadingKeys: ["marker#*", "refusals#*", "candidate#*"]}
              - Effect: Allow
                Action: dynamodb:GetItem
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.tenants
              - Effect: Allow
                Action: s3:PutObject
                Resource: [!Sub "${Bucket.Arn}/bodies/*", !Sub "${Bucket.Arn}/spool/*", !Sub "${Bucket.Arn}/quarantine/*"]
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: [!GetAtt KeysSecret.Id, !GetAtt CanarySecret.Id]
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ReceiverLog.Arn

  # ---- Processor ----

  Processor:
    # checkov:skip=CKV_AWS_115:Reserving concurrency fails in a new account.
    # checkov:skip=CKV_AWS_116:A failed event stays in the table.
    # checkov:skip=CKV_AWS_173:The variables hold names, never secrets.
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: Runs the handlers.
      CodeUri: src/processor/
      Handler: inbox_entry_point.handler # The build copies app.py to this name, so that your own package can be `app`.
      Role: !GetAtt ProcessorRole.Arn
      MemorySize: !Ref ProcessorMemory
      Timeout: 300
      LoggingConfig: {LogGroup: !Ref ProcessorLog, LogFormat: JSON, ApplicationLogLevel: INFO, SystemLogLevel: WARN}
      VpcConfig: # Lambda leaves a VPC when it is given empty lists. It refuses subnets without security groups.
        SubnetIds: !If [HasVpc, !Ref SubnetIds, []]
        SecurityGroupIds: !If [HasSecurityGroups, !Ref SecurityGroupIds, []]
      Environment:
        Variables: # Add those that your handlers read.
          INBOX_QUEUE: !Ref RunQueue
          INBOX_HANDLER_SECRETS: !Ref HandlerSecrets

  # Not a SAM event, whose managed policy reads every stream in the account.
  ProcessorMapping:
    Type: AWS::Lambda::EventSourceMapping
    DependsOn: KeyPolicy # With KmsKeyArn, the processor's role cannot read the stream until it has this policy.
    Properties:
      FunctionName: !Ref Processor
      EventSourceArn: !If [OwnsTable, !GetAtt Table.StreamArn, !Ref RestoredStreamArn]
      StartingPosition: TRIM_HORIZON # LATEST can miss records while the mapping is created or updated.
      BatchSize: 100
      ParallelizationFactor: !Ref ParallelizationFactor
      MaximumRetryAttempts: 2 # A dropped record loses nothing: the watchdog wakes its event again.
      FilterCriteria:
        Filters:
          - Pattern: '{"dynamodb": {"NewImage": {"status": {"S": ["received", "retrying", "scheduled"]}}}}'

  QueueMapping:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      FunctionName: !Ref Processor
      EventSourceArn: !GetAtt RunQueue.Arn
      BatchSize: 1 # A slow job holds up no other.
      ScalingConfig:
        # MiniStack passes a parameter on as text, and then never polls the queue. Its own default is 5.
        MaximumConcurrency: !If [IsAws, !Ref QueueConcurrency, 5]

  ProcessorLog:
    # checkov:skip=CKV_AWS_158:Logs hold identifiers, never payloads, keys or secrets.
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /webhook-inbox/${AWS::StackName}/processor
      RetentionInDays: !Ref LogRetentionDays

  ProcessorRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      ManagedPolicyArns: !If [HasHandlerPolicies, !Ref HandlerPolicyArns, !Ref AWS::NoValue]
      Policies:
        - PolicyName: process
          PolicyDocument:
            Version: "2012-10-17"
            Statement: # Add what your handlers need here. SAM ignores `Policies` on a function that has a Role.
              - Effect: Allow
                Action:
                  - dynamodb:BatchGetItem
                  - dynamodb:ConditionCheckItem
                  - dynamodb:GetItem
                  - dynamodb:PutItem
                  - dynamodb:Query
                  - dynamodb:UpdateItem
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.events*
              - Effect: Deny # Handlers can neither blind the watchdog nor rewrite what operators did.
                Action: [dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.events*
                Condition:
                  ForAnyValue:StringLike: {dynamodb:LeadingKeys: ["audit#", "control#*"]}
                  # The processor notes here each type that no handler takes.
                  ForAnyValue:StringNotEquals: {dynamodb:LeadingKeys: ["control#unhandled"]}
              - Effect: Allow
                Action:
                  - sqs:ChangeMessageVisibility
                  - sqs:DeleteMessage
                  - sqs:GetQueueAttributes
                  - sqs:ReceiveMessage
                  - sqs:SendMessage* # MiniStack asks for SendMessageBatch, which AWS does not have.
                Resource: !GetAtt RunQueue.Arn
              - Effect: Allow
                Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator, dynamodb:ListStreams]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.events*/stream/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource: !Sub ${Bucket.Arn}/bodies/*
              - Effect: Allow
                Action: s3:ListBucket # Without it, S3 reports a missing body as a denial.
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !GetAtt HandlerSecrets.Id
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ProcessorLog.Arn
              - !If
                - HasVpc
                - Effect: Allow
                  Action:
                    - ec2:AssignPrivateIpAddresses
                    - ec2:CreateNetworkInterface
                    - ec2:DeleteNetworkInterface
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSubnets
                    - ec2:UnassignPrivateIpAddresses
                  Resource: "*" # Lambda accepts nothing narrower.
                - !Ref AWS::NoValue

  # ---- Watchdog ----

  Watchdog:
    # checkov:skip=CKV_AWS_115:Reserving concurrency fails in a new account.
    # checkov:skip=CKV_AWS_116:The next run is the retry.
    # checkov:skip=CKV_AWS_117:It calls only public endpoints.
    # checkov:skip=CKV_AWS_173:The variables hold names, never secrets.
    Type: AWS::Serverless::Function
    DependsOn: GatewayPermission # Its first canary must be able to get in.
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: Wakes due events, drains the spool, removes expired payloads and watches for silence.
      CodeUri: src/watchdog/
      Role: !GetAtt WatchdogRole.Arn
      MemorySize: 512
      Timeout: 55 # Ends before the next run starts.
      LoggingConfig: {LogGroup: !Ref WatchdogLog, LogFormat: JSON, ApplicationLogLevel: INFO, SystemLogLevel: WARN}
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60} # The next run is the retry.
      Environment:
        Variables:
          INBOX_KEYS: !Ref KeysSecret
          INBOX_CANARY_KEY: !Ref CanarySecret
          INBOX_QUEUE: !Ref RunQueue
          INBOX_TOPIC: !Ref AlarmTopic
          INBOX_RECEIVER: !Ref Receiver
          INBOX_API: !If [IsRest, !Ref RestApi, !Ref HttpApi]
          INBOX_HTTP_API: !If [IsHttp, !Ref HttpApi, !Ref AWS::NoValue]
          INBOX_RESTORED: !If [OwnsTable, !Ref AWS::NoValue, "true"]
          INBOX_BASE_URL: !If
            - HasDomain
            - !Sub https://${DomainName}
            - !If
              - IsRest
              - !Sub
                - https://${RestApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}/${Stage}
                - Stage: !Sub "${RestApi.Stage}"
              - !Sub https://${HttpApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}
      Events:
        EachMinute:
          Type: Schedule
          Properties: {Schedule: rate(1 minute)}

  WatchdogLog:
    # checkov:skip=CKV_AWS_158:Logs hold identifiers, never payloads, keys or secrets.
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /webhook-inbox/${AWS::StackName}/watchdog
      RetentionInDays: !Ref LogRetentionDays

  WatchdogRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      Policies:
        - PolicyName: watch
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:BatchGetItem, dynamodb:GetItem, dynamodb:PutItem, dynamodb:Query, dynamodb:UpdateItem]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.events*
              - Effect: Allow
                Action: [dynamodb:BatchGetItem, dynamodb:GetItem, dynamodb:Query]
                Resource:
                  - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.tenants
                  - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.tenants/index/due
              - Effect: Allow
                Action: dynamodb:PutItem
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.tenants
                Condition: # It changes no key.
                  ForAllValues:StringLike: {dynamodb:LeadingKeys: [sources, "erasure#*", "removal#*", "recheck#*"]}
              - Effect: Allow
                Action: [s3:DeleteObject, s3:GetObject, s3:ListBucket, s3:PutObject]
                Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: [!GetAtt KeysSecret.Id, !GetAtt CanarySecret.Id]
              - Effect: Allow
                Action: sqs:GetQueueAttributes
                Resource: !GetAtt RunQueue.Arn
              - Effect: Allow
                Action: sns:Publish
                Resource: !Ref AlarmTopic
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt WatchdogLog.Arn
              - Effect: Allow
                Action: cloudwatch:GetMetricStatistics # To notice a delivery that was too large for Lambda.
                Resource: "*" # CloudWatch accepts nothing narrower.
              - !If
                - OwnsTable
                - !Ref AWS::NoValue
                - Effect: Allow
                  Action: dynamodb:ListTables # To find the tables from before a restore, whose bodies must stay.
                  Resource: "*" # DynamoDB accepts nothing narrower.

  # ---- Notifier ----

  Notifier:
    # checkov:skip=CKV_AWS_115:Reserving concurrency fails in a new account.
    # checkov:skip=CKV_AWS_116:`inbox status` reports an alert that could not be posted.
    # checkov:skip=CKV_AWS_117:It calls only public endpoints.
    # checkov:skip=CKV_AWS_173:The variables hold names, never secrets.
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: Posts alerts to chat.
      CodeUri: src/watchdog/ # The same bundle, which has no code of yours.
      Handler: webhook_inbox.wiring.notify
      Role: !GetAtt NotifierRole.Arn
      MemorySize: 256
      Timeout: 60
      LoggingConfig: {LogGroup: !Ref NotifierLog}
      Environment:
        Variables:
          INBOX_ALERTS: !Ref AlertsSecret
          INBOX_TOPIC: !Ref AlarmTopic
      Events:
        Alarms: {Type: SNS, Properties: {Topic: !Ref AlarmTopic}}
        Clearings: {Type: SNS, Properties: {Topic: !Ref ClearingTopic}}

  NotifierLog:
    # checkov:skip=CKV_AWS_158:Logs hold identifiers, never payloads, keys or secrets.
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /webhook-inbox/${AWS::StackName}/notifier
      RetentionInDays: !Ref LogRetentionDays

  NotifierRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      Policies:
        - PolicyName: notify
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !GetAtt AlertsSecret.Id
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:PutItem]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.events*
                Condition:
                  ForAllValues:StringLike: {dynamodb:LeadingKeys: ["control#chat"]}
              - Effect: Allow
                Action: sns:Publish
                Resource: !Ref AlarmTopic
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt NotifierLog.Arn

  # ---- Access ----

  # It allows any KMS key, but only for this stack's data. So a new KmsKeyArn works from its first moment,
  # and what an earlier one encrypted stays readable.
  KeyPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Use the inbox's KMS key, through the services that hold its data.
      Roles: [!Ref ReceiverRole, !Ref ProcessorRole, !Ref WatchdogRole, !Ref NotifierRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [kms:Decrypt, kms:GenerateDataKey]
            Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
            Condition:
              StringLike:
                kms:ViaService: s3.*.amazonaws.com
                kms:EncryptionContext:aws:s3:arn: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
          - Effect: Allow
            Action: [kms:Decrypt, kms:GenerateDataKey]
            Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
            Condition:
              StringLike:
                kms:ViaService: secretsmanager.*.amazonaws.com
                kms:EncryptionContext:SecretARN:
                  - !GetAtt AlertsSecret.Id
                  - !GetAtt CanarySecret.Id
                  - !GetAtt HandlerSecrets.Id
                  - !GetAtt KeysSecret.Id
          - Effect: Allow
            Action: kms:Decrypt
            Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
            Condition:
              StringLike:
                kms:ViaService: dynamodb.*.amazonaws.com
                kms:EncryptionContext:aws:dynamodb:tableName:
                  - !Sub ${AWS::StackName}.events*
                  - !Sub ${AWS::StackName}.tenants
          - !If
            - HasKey
            - Effect: Allow
              Action: [kms:Decrypt, kms:GenerateDataKey]
              Resource: !Ref KmsKeyArn
              Condition:
                StringLike:
                  kms:ViaService: [dynamodb.*.amazonaws.com, s3.*.amazonaws.com, secretsmanager.*.amazonaws.com]
            - !Ref AWS::NoValue

  ReaderPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Read the inbox's events and health. No keys, and no changes.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - cloudformation:DescribeStacks
              - dynamodb:BatchGetItem
              - dynamodb:GetItem
              - dynamodb:Query
              - dynamodb:Scan
              - lambda:GetFunctionConfiguration
              - logs:FilterLogEvents
              - s3:GetObject
              - s3:ListBucket
              - sns:ListSubscriptionsByTopic
              - sqs:GetQueueAttributes
            Resource:
              - !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}/*
              - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.events*
              - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/webhook-inbox/${AWS::StackName}/*
              - !GetAtt Bucket.Arn
              - !Sub ${Bucket.Arn}/bodies/* # Not quarantine/, whose requests nobody has verified.
              - !Sub ${Bucket.Arn}/spool/*
              - !GetAtt Processor.Arn
              - !GetAtt RunQueue.Arn
              - !Ref AlarmTopic
          - Effect: Allow
            Action:
              - cloudwatch:DescribeAlarms
              - ec2:DescribeRouteTables
              - ec2:DescribeSubnets
              - ec2:DescribeVpcEndpoints
              - lambda:GetAccountSettings
              - lambda:GetEventSourceMapping
            Resource: "*"
          - Effect: Allow
            Action: kms:Decrypt
            Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
            Condition:
              StringLike:
                kms:ViaService: s3.*.amazonaws.com
                kms:EncryptionContext:aws:s3:arn: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
          - !If
            - HasKey
            - Effect: Allow
              Action: kms:Decrypt
              Resource: !Ref KmsKeyArn
              Condition:
                StringLike: {kms:ViaService: [dynamodb.*.amazonaws.com, s3.*.amazonaws.com]}
            - !Ref AWS::NoValue

  OperatorPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Run every `inbox` command.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - cloudformation:DescribeStacks
              - dynamodb:BatchGetItem
              - dynamodb:GetItem
              - dynamodb:PutItem
              - dynamodb:Query
              - dynamodb:Scan
              - dynamodb:UpdateItem
              - lambda:GetFunctionConfiguration
              - logs:FilterLogEvents
              - s3:DeleteObject
              - s3:GetObject
              - s3:ListBucket
              - s3:PutObject
              - sns:ListSubscriptionsByTopic
              - sns:Publish
              - sqs:GetQueueAttributes
            Resource:
              - !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}/*
              - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.events*
              - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/webhook-inbox/${AWS::StackName}/*
              - !GetAtt Bucket.Arn
              - !Sub ${Bucket.Arn}/*
              - !GetAtt Processor.Arn
              - !GetAtt RunQueue.Arn
              - !Ref AlarmTopic
          - Effect: Allow
            Action: [dynamodb:BatchGetItem, dynamodb:GetItem, dynamodb:PutItem, dynamodb:Query]
            Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.tenants
          - Effect: Allow
            Action: secretsmanager:GetSecretValue
            Resource: [!GetAtt KeysSecret.Id, !GetAtt HandlerSecrets.Id, !GetAtt CanarySecret.Id]
          - Effect: Allow
            Action: [secretsmanager:PutSecretValue, secretsmanager:UpdateSecretVersionStage]
            Resource: [!GetAtt KeysSecret.Id, !GetAtt HandlerSecrets.Id, !GetAtt AlertsSecret.Id]
          - Effect: Allow
            Action:
              - cloudwatch:DescribeAlarms
              - ec2:DescribeRouteTables
              - ec2:DescribeSubnets
              - ec2:DescribeVpcEndpoints
              - lambda:GetAccountSettings
              - lambda:GetEventSourceMapping
            Resource: "*"
          - Effect: Allow
            Action: [kms:Decrypt, kms:GenerateDataKey]
            Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
            Condition:
              StringLike:
                kms:ViaService: s3.*.amazonaws.com
                kms:EncryptionContext:aws:s3:arn: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
          - Effect: Allow
            Action: [kms:Decrypt, kms:GenerateDataKey]
            Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
            Condition:
              StringLike:
                kms:ViaService: secretsmanager.*.amazonaws.com
                kms:EncryptionContext:SecretARN:
                  - !GetAtt AlertsSecret.Id
                  - !GetAtt CanarySecret.Id
                  - !GetAtt HandlerSecrets.Id
                  - !GetAtt KeysSecret.Id
          - !If
            - HasKey
            - Effect: Allow
              Action: [kms:Decrypt, kms:GenerateDataKey]
              Resource: !Ref KmsKeyArn
              Condition:
                StringLike:
                  kms:ViaService: [dynamodb.*.amazonaws.com, s3.*.amazonaws.com, secretsmanager.*.amazonaws.com]
            - !Ref AWS::NoValue

  TenantPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Add, remove and erase tenants. It can read their keys, and no event.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:PutItem, dynamodb:Query]
            Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.tenants
          - Effect: Allow
            Action: kms:Decrypt
            Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
            Condition:
              StringLike:
                kms:ViaService: dynamodb.*.amazonaws.com
                kms:EncryptionContext:aws:dynamodb:tableName: !Sub ${AWS::StackName}.tenants

  ErasurePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Have a tenant erased. No keys, and no events.
      Roles: !If [HandlersErase, [!Ref ProcessorRole], !Ref AWS::NoValue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:PutItem]
            Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.tenants
            Condition:
              ForAllValues:StringLike: {dynamodb:LeadingKeys: ["erasure#*"]}
          - Effect: Allow
            Action: dynamodb:Query
            Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${AWS::StackName}.tenants
            Condition:
              ForAllValues:StringEquals: {dynamodb:LeadingKeys: [sources]}
          - Effect: Allow
            Action: kms:Decrypt
            Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
            Condition:
              StringLike:
                kms:ViaService: dynamodb.*.amazonaws.com
                kms:EncryptionContext:aws:dynamodb:tableName: !Sub ${AWS::StackName}.tenants

  # ---- Alarms ----

  AlarmTopic:
    # checkov:skip=CKV_AWS_26:Alarms cannot publish under AWS's KMS key for SNS. Alerts hold no payloads.
    Type: AWS::SNS::Topic

  # Every new alarm turns OK once. The notifier passes on to AlarmTopic only those that were raised.
  ClearingTopic:
    # checkov:skip=CKV_AWS_26:Alarms cannot publish under AWS's KMS key for SNS. Alerts hold no payloads.
    Type: AWS::SNS::Topic

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasEmail
    Properties: {TopicArn: !Ref AlarmTopic, Protocol: email, Endpoint: !Ref AlarmEmail}

  SilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}.silent-source
      AlarmDescription: >-
        A source has had no event for longer than its silence limit. Run `inbox status` to see which source it is, and
        then check in the sender's dashboard that the webhook is enabled.
        For more help, run `inbox explain silent-source`.
      Namespace: WebhookInbox
      MetricName: SilentSources
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore # A missed run neither raises nor clears it.
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref ClearingTopic]

  LostAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}.deliveries-lost
      AlarmDescription: >-
        Requests that look like real deliveries are being refused, even if others get through. Run `inbox status` to see
        the source and the fix, and `inbox quarantine list` to see the requests that are kept.
        For more help, run `inbox explain deliveries-lost`.
      Namespace: WebhookInbox
      MetricName: LosingSources
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref ClearingTopic]

  WatchdogAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}.watchdog-stopped
      AlarmDescription: !Sub >-
        The watchdog has not finished a run without errors for five minutes, so some retries wait and other problems may
        go unreported. Run `inbox status`, and read the log group ${WatchdogLog}.
        For more help, run `inbox explain watchdog-stopped`.
      Namespace: WebhookInbox
      MetricName: Heartbeat
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      WarmUpConfiguration: {WarmUpPeriodDurationInMinutes: 10} # A new stack has no heartbeat yet.
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref ClearingTopic]

  FailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}.failed-events
      AlarmDescription: >-
        Some events have failed, and will not be retried. Run `inbox list --status failed` to find them and `inbox show`
        to read their errors. Once you have fixed the cause, run `inbox replay --status failed`.
        For more help, run `inbox explain failed-events`.
      Namespace: WebhookInbox
      MetricName: FailedEvents
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref ClearingTopic]

  BacklogAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}.backlog
      AlarmDescription: !Sub >-
        An event has waited over 15 minutes for the processor. It is stored and safe. Run `inbox doctor`, and read the
        log group ${ProcessorLog}.
        For more help, run `inbox explain backlog`.
      Namespace: WebhookInbox
      MetricName: BacklogSeconds
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 900
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref ClearingTopic]

  SpoolAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}.spool
      AlarmDescription: !Sub >-
        Events have waited in S3 for over five minutes to be written to the table. They are safe, and will run once the
        table takes them. Run `inbox status`, and read the log group ${WatchdogLog}.
        For more help, run `inbox explain spool`.
      Namespace: WebhookInbox
      MetricName: SpoolSeconds
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 300
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref ClearingTopic]

  TableAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}.table-refusing
      AlarmDescription: !Sub >-
        DynamoDB keeps refusing writes. Meanwhile, events are saved in S3 and acknowledged, so none is lost. Check AWS
        Health and the table's throttling metrics, and read the log group ${ReceiverLog}.
        For more help, run `inbox explain table-refusing`.
      Namespace: WebhookInbox
      MetricName: Spooled
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 10
      DatapointsToAlarm: 3 # One refused write heals by itself.
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref ClearingTopic]

  GatewayAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: IsAws # MiniStack refuses a stack that has metric math.
    Properties:
      AlarmName: !Sub ${AWS::StackName}.gateway-errors
      AlarmDescription: !Sub >-
        Senders are getting 5xx replies. Run `inbox doctor`, and read the log group ${ReceiverLog}. Afterwards, resend
        the failed deliveries from the dashboard of any sender that does not retry.
        For more help, run `inbox explain gateway-errors`.
      Metrics:
        - Id: unexpected # A source that is being set up answers 503, which the watchdog reports by name.
          Expression: FILL(errors, 0) - FILL(unset, 0)
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: !If
              - IsRest
              - {Namespace: AWS/ApiGateway, MetricName: 5XXError, Dimensions: [{Name: ApiName, Value: !Ref AWS::StackName}]}
              - {Namespace: AWS/ApiGateway, MetricName: 5xx, Dimensions: [{Name: ApiId, Value: !Ref HttpApi}]}
            Period: 60
            Stat: Sum
        - Id: unset
          ReturnData: false
          MetricStat:
            Metric: {Namespace: WebhookInbox, MetricName: NoSecret, Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]}
            Period: 60
            Stat: Sum
      EvaluationPeriods: 10
      DatapointsToAlarm: 3 # The two metrics can arrive a minute or two apart.
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref ClearingTopic]

  TurnedAwayAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: IsAws # MiniStack refuses a stack that has metric math.
    Properties:
      AlarmName: !Sub ${AWS::StackName}.gateway-refusing
      AlarmDescription: >-
        The gateway keeps turning requests away before they reach the receiver. The status in the sender's delivery log
        shows why: 429 means traffic above RateLimit, 413 a body over 4.5 MB, 415 an unknown Content-Encoding, and 403 a
        WAF's rule. Fix the cause, and resend the failed deliveries from the dashboard of any sender that does not
        retry.
        For more help, run `inbox explain gateway-refusing`.
      Metrics:
        - Id: percent
          Expression: IF(lost >= 3, 100 * lost / requests, 0)
        - Id: lost # The 4xx replies that the receiver did not give.
          ReturnData: false
          Expression: IF(unseen < refused, unseen, refused)
        - Id: unseen
          ReturnData: false
          Expression: requests - FILL(received, 0)
        - Id: requests
          ReturnData: false
          MetricStat:
            Metric: !If
              - IsRest
              - {Namespace: AWS/ApiGateway, MetricName: Count, Dimensions: [{Name: ApiName, Value: !Ref AWS::StackName}]}
              - {Namespace: AWS/ApiGateway, MetricName: Count, Dimensions: [{Name: ApiId, Value: !Ref HttpApi}]}
            Period: 900
            Stat: SampleCount
        - Id: refused
          ReturnData: false
          MetricStat:
            Metric: !If
              - IsRest
              - {Namespace: AWS/ApiGateway, MetricName: 4XXError, Dimensions: [{Name: ApiName, Value: !Ref AWS::StackName}]}
              - {Namespace: AWS/ApiGateway, MetricName: 4xx, Dimensions: [{Name: ApiId, Value: !Ref HttpApi}]}
            Period: 900
            Stat: Sum
        - Id: received
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Invocations, Dimensions: [{Name: FunctionName, Value: !Ref Receiver}]}
            Period: 900
            Stat: Sum
      EvaluationPeriods: 4
      DatapointsToAlarm: 3 # A scanner's burst touches at most two periods.
      ComparisonOperator: GreaterThanThreshold
      Threshold: 2
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref ClearingTopic]

  CrashAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}.receiver-crashed
      AlarmDescription: !Sub >-
        The receiver crashed or timed out, so a delivery may not have been stored. Read the log group ${ReceiverLog},
        and resend the failed deliveries from the dashboard of any sender that does not retry.
        For more help, run `inbox explain receiver-crashed`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Receiver}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref ClearingTopic]

  NotStoredAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}.not-stored
      AlarmDescription: !Sub >-
        The receiver could not verify or store a delivery, and answered 503. Run `inbox doctor`, and find the delivery's
        source in the log group ${ReceiverLog}. If that sender does not retry, resend the delivery from its dashboard.
        For more help, run `inbox explain not-stored`.
      Namespace: WebhookInbox
      MetricName: Unavailable
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1 # One is enough: GitHub, GitLab and Twilio never send it again.
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref ClearingTopic]

  ThrottleAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}.receiver-throttled
      AlarmDescription: >-
        Lambda refused to run the receiver, because the account was at its limit of concurrent executions. Run `inbox
        doctor` to see the limit, and raise it in Service Quotas. Then resend the failed deliveries from the dashboard
        of any sender that does not retry.
        For more help, run `inbox explain receiver-throttled`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref Receiver}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref ClearingTopic]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Condition: HasDashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region} # Dashboards are global, and stacks are not.
      DashboardBody: !Sub |
        {"start": "-P1D", "widgets": [
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Deliveries by outcome", "region": "${AWS::Region}", "stat": "Sum", "stacked": true,
            "metrics": [
              ["WebhookInbox", "Accepted", "Stack", "${AWS::StackName}"],
              [".", "Duplicate", ".", "."], [".", "Spooled", ".", "."], [".", "Refused", ".", "."],
              [".", "NoSecret", ".", "."], [".", "Unavailable", ".", "."]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Events by source", "region": "${AWS::Region}", "stacked": true,
            "metrics": [[{"id": "accepted", "expression":
              "SEARCH('{WebhookInbox,Source,Stack} Stack=\"${AWS::StackName}\" MetricName=\"Accepted\"', 'Sum', 300)"}]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Acknowledgement time (ms)", "region": "${AWS::Region}",
            "metrics": [
              ["AWS/Lambda", "Duration", "FunctionName", "${Receiver}", {"stat": "p50"}],
              [".", ".", ".", ".", {"stat": "p99"}]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Time to done (ms)", "region": "${AWS::Region}",
            "metrics": [
              ["WebhookInbox", "TimeToDoneMs", "Stack", "${AWS::StackName}", {"stat": "p50"}],
              [".", ".", ".", ".", {"stat": "p99"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Backlog (seconds waited)", "region": "${AWS::Region}", "stat": "Maximum",
            "metrics": [
              ["WebhookInbox", "BacklogSeconds", "Stack", "${AWS::StackName}"], [".", "SpoolSeconds", ".", "."]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Failures", "region": "${AWS::Region}", "stat": "Maximum",
            "metrics": [
              ["WebhookInbox", "FailedEvents", "Stack", "${AWS::StackName}"],
              [".", "Problems", ".", "."], [".", "AttemptFailed", ".", ".", {"stat": "Sum"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Silence by source (seconds)", "region": "${AWS::Region}",
            "metrics": [[{"id": "silence", "expression":
              "SEARCH('{WebhookInbox,Source,Stack} Stack=\"${AWS::StackName}\" MetricName=\"SilenceSeconds\"', 'Maximum', 300)"}]]}},
          {"type": "log", "width": 24, "height": 6, "properties": {
            "title": "Handlers, slowest first", "region": "${AWS::Region}", "view": "table",
            "query": "SOURCE '${ProcessorLog}' | filter message in ['event done', 'attempt failed', 'attempt deferred'] and source != '_canary' | stats count(*) as attempts, sum(AttemptFailed) as failures, pct(wait_ms, 50) as wait_p50_ms, pct(wait_ms, 95) as wait_p95_ms, pct(run_ms, 50) as run_p50_ms, pct(run_ms, 95) as run_p95_ms by source, handler | sort run_p95_ms desc"}}
        ]}

Outputs:
  BaseUrl:
    Description: A source is served at BASE/SOURCE.
    Value: !If
      - HasDomain
      - !Sub https://${DomainName}
      - !If
        - IsRest
        - !Sub
          - https://${RestApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}/${Stage}
          - Stage: !Sub "${RestApi.Stage}"
        - !Sub https://${HttpApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}
  DashboardUrl:
    Condition: HasDashboard
    Value: !Sub https://${AWS::Region}.console.aws.amazon.com/cloudwatch/home?region=${AWS::Region}#dashboards:name=${Dashboard}
  DomainTarget:
    Condition: HasDomain
    Description: What DomainName must point at.
    Value: !GetAtt Domain.RegionalDomainName
  AlarmTopic:
    Description: Subscribe a pager or a chat channel here.
    Value: !Ref AlarmTopic
  ReaderPolicy:
    Description: For people who may read events and health.
    Value: !Ref ReaderPolicy
  OperatorPolicy:
    Description: For people who may also replay, erase, and set keys and handler secrets.
    Value: !Ref OperatorPolicy
  TenantPolicy:
    Description: For your own application, to add, remove and erase tenants. It is as sensitive as their keys.
    Value: !Ref TenantPolicy
  ErasurePolicy:
    Description: For code that may only have a tenant erased.
    Value: !Ref ErasurePolicy
  ProcessorRoleName:
    Description: The role that handlers run as. Attach a policy to it to let them reach your own resources.
    Value: !Ref ProcessorRole
  ProcessorRoleArn:
    Description: The same role, for a resource's own policy.
    Value: !GetAtt ProcessorRole.Arn
  # The `inbox` command finds the stack's parts through the rest.
  LibraryVersion: {Value: 0.3.0} # An older `inbox` command refuses to change this stack.
  Environment: {Value: !Ref Environment}
  ApiId: {Value: !If [IsRest, !Ref RestApi, !Ref HttpApi]}
  TableName: {Value: !If [OwnsTable, !Ref Table, !Select [1, !Split [/, !Sub "${RestoredStreamArn}/"]]]}
  BucketName: {Value: !Ref Bucket}
  KeysSecret: {Value: !Ref KeysSecret}
  CanarySecret: {Value: !Ref CanarySecret}
  HandlerSecrets: {Value: !Ref HandlerSecrets}
  AlertsSecret: {Value: !Ref AlertsSecret}
  NotifierArn: {Value: !GetAtt Notifier.Arn}
  ReceiverLog: {Value: !Ref ReceiverLog}
  ProcessorLog: {Value: !Ref ProcessorLog}
  ProcessorFunction: {Value: !Ref Processor}
  RunQueue: {Value: !Ref RunQueue}
  QueueMapping: {Value: !Ref QueueMapping}
  QueueConcurrency: {Value: !Ref QueueConcurrency}
  ParallelizationFactor: {Value: !Ref ParallelizationFactor}
  ProcessorMapping: {Value: !Ref ProcessorMapping}
