"""The request model: how context, eligibility and predicted CTRs move the click rate.

    log CTR = cell effects + sum over terms of (level + level x class + level x ad)
              + eligibility weights . listed ads + exponent * log predicted CTR

A term is a feature or a pair of features, and a level is one of its values. The cell effects (ad,
class, position, stratum) are nuisance parameters here: the cell model estimates them from the exact
counts, with each cell's impressions scaled by the mean multiplier of the requests that it served.

`design` builds the blocks of coefficients, `fit`, `newton` and `nesting` solve for them,
`priors` learns their prior scales, and `tables` and `effects` apply a fit to new requests.
"""
