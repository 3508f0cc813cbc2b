"""Decisions: who goes where, and why not.

Turns               cycle, singles, streak, gangs, swaps, flow
Checks              fit, backoff, pacing
Placing on a trial  trial, members, choices, packing, packing_search, formations, domains,
                    seats, scope
Waiting for room    holding, outlook
Making room         preemption, pricing, room
Explaining          reasons, node_reasons, refusals, headroom, estimates
After an exception  faults
"""
