-- These are no part of rocpd. What the trace covers and lacks, where a null pid is the whole host:
CREATE TABLE coverage (kind TEXT, description TEXT, pid INTEGER, start BIGINT, end BIGINT);
-- Faults and the driver's events, and the readings of each GPU's state:
CREATE TABLE gpu_events (event TEXT, description TEXT, pid INTEGER, gpu TEXT, start BIGINT,
    end BIGINT, address INTEGER, size INTEGER);
CREATE TABLE gpu_state (gpu TEXT, timestamp BIGINT, gauge TEXT, value INTEGER);
