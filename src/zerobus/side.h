/*
 * side.h
 *		A Delta table, for rivet_verify.
 */
#ifndef RIVET_ZEROBUS_SIDE_H
#define RIVET_ZEROBUS_SIDE_H

#include "row/side.h"
#include "zerobus/table.h"

extern Side *zerobus_side(const ZerobusTable *table, const Sink *sink);

#endif
