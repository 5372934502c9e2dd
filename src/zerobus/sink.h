/*
 * sink.h
 *		Writing to Databricks through Zerobus.
 */
#ifndef RIVET_ZEROBUS_SINK_H
#define RIVET_ZEROBUS_SINK_H

#include "row/sink.h"

extern Sink *zerobus_sink_define(Server *server, Config *config);

#endif
